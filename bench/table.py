"""Results as Markdown, ready for docs/benchmark.md."""


def print_table(headers: list[str], rows: list[list[object]]) -> None:
    for row in [headers, ["---"] * len(headers), *rows]:
        print("| " + " | ".join(map(str, row)) + " |")
    print(flush=True)
