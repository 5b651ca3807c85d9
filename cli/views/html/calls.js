// The flame graph of the call tree, and the functions' own times.

const FLAME_ROW = 20;
const NARROWEST = 0.001;
const MOST_FUNCTIONS = 40;

// A call that never returned in the trace has no time, and is as wide as its children.
function weigh(call, own) {
  call.weight = Math.max(own(call) ?? 0, sum(call.children.map((child) => weigh(child, own))));
  return call.weight;
}

function flameColour(name) {
  const hash = [...name].reduce((total, letter) => (total * 31 + letter.codePointAt(0)) % 997, 7);
  return `hsl(${12 + (hash % 40)} 90% ${64 + (hash % 13)}%)`;
}

function flameGraph({ tree }) {
  if (!tree?.length) return null;
  const root = { name: "all", children: tree };
  const isTimed = weigh(root, (call) => call.total_ns) > 0;
  if (!isTimed) weigh(root, (call) => call.calls);
  const flames = html("div", { class: "flames" });

  function zoomTo(chosen) {
    const boxes = [];
    let rows = 0;
    function place(path, left, width) {
      const [call, row] = [path.at(-1), path.length - 1];
      const time = call.total_ns != null && duration(call.total_ns);
      const title = listed(call.name, call.calls && `${number(call.calls)} calls`, time);
      const style = `left:${100 * left}%;width:${100 * width}%;top:${row * FLAME_ROW}px;` +
        `background:${flameColour(call.name)}`;
      const onclick = () => zoomTo(path);
      boxes.push(Object.assign(html("div", { style, title }, call.name), { onclick }));
      rows = Math.max(rows, path.length);
      if (path.length < chosen.length) return place([...path, chosen[path.length]], 0, 1);
      for (const child of call.children) {
        const share = (width * child.weight) / call.weight;
        if (share >= NARROWEST) place([...path, child], left, share);
        left += share;
      }
    }
    place([root], 0, 1);
    flames.replaceChildren(...boxes);
    flames.style.height = `${rows * FLAME_ROW}px`;
  }

  zoomTo([root]);
  const about = isTimed
    ? "Widths are the tracer's own times, which tracing inflates."
    : "The trace has no times, so widths are numbers of calls.";
  return section("flames", "Flame graph", remark(`${about} Click a call to zoom in.`), flames);
}

function functionTimes({ functions }) {
  if (!functions?.length) return null;
  const byCost = (a, b) => b.self_ns - a.self_ns || b.calls - a.calls;
  const top = [...functions].sort(byCost).slice(0, MOST_FUNCTIONS);
  const perCall = (f) => (f.calls && f.self_ns != null ? f.self_ns / f.calls : null);
  return section(
    "functions", "Functions",
    remark(`The ${top.length} of ${number(functions.length)} with the most own time, over all calls.`),
    table(
      ["function", "calls", "total ns", "own ns", "own ns a call", "<"],
      top.map((f) => [
        f.name, ...[f.calls, f.total_ns, f.self_ns, perCall(f)].map(number), f.stage,
      ]),
    ),
  );
}
