// Axes and lines. A scale has `share(value)`, from 0 to 1 along its axis, and `ticks`.

const COLOURS = ["#2b7bd0", "#e07b00", "#1b9e77", "#d1477a", "#8a63d2", "#a08a00", "#17a8c4",
  "#a0522d", "#6aa80f", "#e03c31", "#7f8c9b"];

function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * [1, 2, 5, 10].find((digit) => digit * power >= least);
}

function linear(low, high, label) {
  const step = roundStep(Math.max((high - low) / 6, 1));
  const ticks = [];
  for (let at = Math.ceil(low / step) * step; at <= high; at += step) ticks.push([at, label(at)]);
  return { share: (value) => (value - low) / (high - low || 1), ticks };
}

function logarithmic(low, high, label) {
  const share = (value) => Math.log(Math.max(value, low) / low) / Math.log(high / low);
  const digits = high / low > 300 ? [1] : [1, 2, 5];
  const ticks = [];
  for (let power = 1; power <= high; power *= 10) ticks.push(...digits.map((d) => d * power));
  return { share, ticks: ticks.filter((at) => at >= low && at <= high).map((at) => [at, label(at)]) };
}

function plot(width, height, across, up) {
  const [left, right, top, bottom] = [62, width - 28, 8, height - 22];
  const x = (value) => left + across.share(value) * (right - left);
  const y = (value) => bottom - up.share(value) * (bottom - top);
  const element = svg(
    "svg",
    { viewBox: `0 0 ${width} ${height}`, role: "img" },
    across.ticks.map(([at, label]) => [
      svg("line", { class: "rule", x1: x(at), x2: x(at), y1: top, y2: bottom + 4 }),
      svg("text", { x: x(at), y: height - 5, "text-anchor": "middle" }, label),
    ]),
    up.ticks.map(([at, label]) => [
      svg("line", { class: "rule", x1: left, x2: right, y1: y(at), y2: y(at) }),
      svg("text", { x: left - 6, y: y(at) + 4, "text-anchor": "end" }, label),
    ]),
  );
  return { element, x, y, left, right, top, bottom };
}

// Each line is a name and its points.
function lineChart(lines, across, up) {
  const { element, x, y } = plot(1072, 340, across, up);
  const legend = lines.map(([name, points], i) => {
    const colour = name === "total" ? "var(--ink)" : COLOURS[i % COLOURS.length];
    const path = points.map(([a, b]) => `${x(a).toFixed(1)},${y(b).toFixed(1)}`).join(" ");
    const attributes = { class: "line", points: path, style: `stroke:${colour}` };
    element.append(svg("polyline", attributes, svg("title", {}, name)));
    return html("span", {}, html("i", { style: `background:${colour}` }), name);
  });
  return [element, html("p", { class: "legend" }, legend)];
}
