"""Loads a user's rule set into a private network, and explains a failure."""

import os
import re

from latprobe.host.errors import LatprobeError, UnsupportedError
from latprobe.host.netns import Namespace
from latprobe.lab.firewall.idle import restorer
from latprobe.lab.firewall.router import Interfaces
from latprobe.lab.firewall.ruleset import Ruleset

_MAX_MESSAGE_LINES = 9
_LINE_NUMBER = r"(/dev/stdin:|\bline:? )(\d+)"
_HINTS = {
    r"Set \S+ doesn't exist": "ipsets are not in the file; remove their rules from a copy",
    r"Interface does not exist": "match that interface by name, with iifname or oifname",
    r"\bxt (match|target)": "iptables wrote those rules; give the output of `iptables-save`",
    r"Couldn't load (match|target)": "install that iptables extension, or correct its name",
    r"Chain '\S+' does not exist": "declare that chain, or install the extension of that name",
    r"nfacct": "nfacct objects are not in the file; remove their rules from a copy",
    r"syntax error": "correct that line; if a newer nft wrote it, install that version",
}
_KERNEL_REFUSAL = (
    r"(?:Could not process rule: |failed \()"
    r"(?:No such file or directory(?!;)|(?:Operation n|N|Protocol n)ot supported)"
)
# By a pattern in the refused line. Groups are substituted.
_KERNEL_FEATURES = {
    r'(?:\bct helper \S+ \{[^}]*?type |--helper )"?([\w.-]+)': (
        r"the conntrack helper \1 (module nf_conntrack_\1)"
    ),
    r"flowtable |.*\bflow (?:add|offload) @": "flowtables (CONFIG_NFT_FLOW_OFFLOAD)",
    r"table (arp|bridge|netdev) ": r"the nftables family \1",
}
_NFT_MODULES = {
    "ct count": "nft_connlimit",
    "ct": "nft_ct",
    "dup": "nft_dup_netdev, nft_dup_ipv4 or nft_dup_ipv6",
    "fwd": "nft_fwd_netdev",
    "ipsec": "nft_xfrm",
    "masquerade": "nft_masq",
    "redirect": "nft_redir",
    **dict.fromkeys(("dnat", "snat"), "nft_nat"),
    **dict.fromkeys(("jhash", "symhash"), "nft_hash"),
    **{
        name: f"nft_{name}"
        for name in "fib limit log numgen osf queue quota reject socket synproxy tproxy".split()  # noqa: SIM905
    },
}


def load_ruleset(
    ruleset: Ruleset, namespace: Namespace, ipv6: bool, interfaces: Interfaces | None = None
) -> None:
    """`interfaces` exist in `namespace`. Others that the rules need are created, and left down."""
    existing = (interfaces.input, interfaces.output) if interfaces else ()
    if missing := [name for name in ruleset.devices if name not in existing]:
        namespace.configure(*(f"link add name {name} type veth peer name lp%d" for name in missing))
    loader = ["nft", "-f", "-"] if ruleset.kind == "nftables" else [restorer(ipv6)]
    try:
        namespace.run(loader, ruleset.text)
    except UnsupportedError:
        raise
    except LatprobeError as error:
        raise _explain_failure(ruleset, error.cause.partition(" failed: ")[2]) from None


def _explain_failure(ruleset: Ruleset, stderr: str) -> LatprobeError:
    def translate_line_number(match: re.Match[str]) -> str:
        numbers = ruleset.line_numbers
        number = numbers[min(int(match[2]), len(numbers)) - 1] if numbers else match[2]
        return f"{match[1].replace('/dev/stdin', ruleset.name)}{number}"

    lines = re.sub(_LINE_NUMBER, translate_line_number, stderr).splitlines()
    shown = [line[:200] for line in lines if line and not line.startswith("Try `")]
    details = "\n".join(shown[:_MAX_MESSAGE_LINES])
    if feature := _find_missing_feature(ruleset, stderr):
        return UnsupportedError(
            f"{ruleset.name} does not load: this kernel ({os.uname().release}) lacks {feature}"
            f"\n{details}",
            "use a kernel that has it, or remove the lines that need it from a copy of the file",
        )
    hints = (hint for pattern, hint in _HINTS.items() if re.search(pattern, stderr))
    return LatprobeError(
        f"{ruleset.name} does not load:\n{details}", next(hints, "correct that line")
    )


def _find_missing_feature(ruleset: Ruleset, stderr: str) -> str | None:
    """Return what the kernel lacks, or None if the first error is the file's own."""
    if extension := re.search(r"Extension (\S+) (?:revision \d+|is) not supported", stderr):
        return f"the iptables extension {extension[1]} (module xt_{extension[1]})"
    if table := re.search(
        r"(?:unable to initialize table|TABLE_ADD failed.*table) '?(\w+)", stderr
    ):
        return f"the iptables table {table[1]}"
    if re.search(r"(?:initialize Netlink socket|initialize nft): Protocol not supported", stderr):
        return "nftables (CONFIG_NF_TABLES)"
    location = re.search(rf"{_LINE_NUMBER}(?::(\d+)-(\d+))?: (.*)", stderr)
    if not location or not re.search(_KERNEL_REFUSAL, location[5]):
        return None
    lines = ruleset.text.split("\n")[int(location[2]) - 1 :]
    line = lines[0]
    # nft gives the columns of the refused expression; iptables refuses a whole rule.
    start, end = (int(location[3]) - 1, int(location[4])) if location[3] else (0, len(line))
    context = " ".join(lines[:4]) if line.endswith("{") and "helper" in line else line
    for pattern, feature in _KERNEL_FEATURES.items():
        search = re.search if "helper" in pattern else re.match
        if match := search(pattern, context):
            return match.expand(feature)
    expression = line[start:end]
    # ENOENT is also the error for a chain, table, set or object that the file never declares.
    is_reference = re.search(
        r"(?:\b(?:jump|goto|name|set)|^(?:add|insert|delete|flush) \w+(?: \S+){0,2}) +$",
        line[:start],
    )
    if is_reference or re.search(
        r"@|\b(?:jump|goto|name|helper set) |--nfacct-name|--path |-[jg] (?![A-Z]+\b)", expression
    ):
        return None
    for keyword, module in _NFT_MODULES.items():
        if re.match(rf"{keyword}\b", line[start:]):
            return f"support for `{keyword}` (module {module})"
    return f"support for `{expression[:200]}`"
