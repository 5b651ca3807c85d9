// Histograms and the tail curve. A figure has its distinct `values`, rising, and their `counts`.

const BINS = 90;

function binned({ values, counts, digits }, low, high) {
  const finest = 10 ** Math.max(0, String(Math.floor(Math.abs(high))).length - digits);
  const width = roundStep(Math.max((high - low) / BINS, finest));
  const start = Math.floor(low / width) * width;
  const bins = Array(Math.floor((high - start) / width) + 1).fill(0);
  let [below, above] = [0, 0];
  values.forEach((value, i) => {
    const bin = Math.floor((value - start) / width);
    if (bin < 0) below += counts[i];
    else if (bin >= bins.length) above += counts[i];
    else bins[bin] += counts[i];
  });
  return { start, end: start + bins.length * width, width, bins, below, above };
}

// Calls back with the ends of a drag, as shares of the plot's width.
function onDrag({ element, left, right, top, bottom }, chosen) {
  const position = (event) => {
    const point = new DOMPoint(event.clientX, 0).matrixTransform(element.getScreenCTM().inverse());
    return Math.min(Math.max(point.x, left), right);
  };
  element.onpointerdown = (down) => {
    const span = (event) => [position(down), position(event)].sort((a, b) => a - b);
    const selection = svg("rect", { class: "selection", y: top, height: bottom - top });
    element.append(selection);
    element.setPointerCapture(down.pointerId);
    element.onpointermove = (event) => {
      const [from, to] = span(event);
      filled(selection, { x: from, width: to - from }, []);
    };
    element.onpointerup = element.onpointercancel = (event) => {
      const [from, to] = span(event);
      selection.remove();
      element.onpointermove = element.onpointerup = element.onpointercancel = null;
      if (event.type === "pointerup" && to - from > 3) {
        chosen((from - left) / (right - left), (to - left) / (right - left));
      }
    };
  };
}

function histogram(figure) {
  const [chart, caption] = [html("div"), remark()];
  const [min, max, { p90, p99 }] = [figure.values[0], figure.values.at(-1), figure.ns];
  const all = [min, max];
  const bulk = [min, Math.min(Math.max(p99, min), p90 + 3 * (p90 - min) + 10)];
  let [range, isLog] = [bulk, false];

  function draw() {
    const { start, end, width, bins, below, above } = binned(figure, ...range);
    const tallest = Math.max(most(bins), 1);
    const up = isLog ? logarithmic(0.5, tallest, number) : linear(0, tallest, number);
    const area = plot(520, 190, linear(start, end, (ns) => duration(ns, 7)), up);
    bins.forEach((count, i) => {
      if (!count) return;
      const from = start + i * width;
      const height = Math.max(area.bottom - area.y(count), 2); // a lone outlier still shows
      const shape = { x: area.x(from), y: area.bottom - height, height };
      shape.width = Math.max(area.x(from + width) - area.x(from) - 0.5, 1);
      const tip = `${number(from)} to ${number(from + width)} ns: ${number(count)}`;
      area.element.append(svg("rect", { class: "bin", ...shape }, svg("title", {}, tip)));
    });
    onDrag(area, (...shares) => show(shares.map((share) => start + share * (end - start))));
    chart.replaceChildren(area.element);
    caption.textContent = listed(
      `bins of ${duration(width)}`, `${number(sum(bins))} shown`,
      below && `${number(below)} below`, above && `${number(above)} above`,
    );
  }

  function show(wanted, log = isLog) {
    [range, isLog] = [wanted, log];
    draw();
  }

  const button = (label, onclick) => [Object.assign(html("button", {}, label), { onclick }), " "];
  draw();
  return html(
    "div", { class: "histogram" }, html("h3", {}, withBasis(figure)),
    remark(["p50", "p99", "max"].map((key) => `${key} ${duration(figure.ns[key])}`).join(", ")),
    chart, caption,
    button("Bulk", () => show(bulk)), button("All", () => show(all)),
    button("Log counts", () => show(range, !isLog)),
  );
}

function histograms(run, figures) {
  return figures.length && section(
    "histograms", "Histograms", remark("Drag across a histogram to zoom in."),
    html("div", { class: "histograms" }, figures.map(histogram)),
  );
}

// Steps of (n / samples not yet passed, value): 100 across is p99, and n is the maximum.
function tailPoints({ values, counts, ns: { n } }) {
  let left = n;
  return values.flatMap((value, i) => {
    const from = n / left;
    left -= counts[i];
    return [[from, value], [n / Math.max(left, 1), value]];
  });
}

function tailChart(figures) {
  const across = logarithmic(1, Math.max(most(figures.map((f) => f.ns.n)), 2), (oneIn) =>
    oneIn === 1 ? "min" : `p${Number((100 - 100 / oneIn).toPrecision(10))}`);
  const low = Math.max(Math.min(...figures.map((f) => f.ns.p50)) / 2, 1);
  const up = logarithmic(low, Math.max(most(figures.map((f) => f.ns.max)), low * 4) * 1.1, duration);
  return lineChart(figures.map((figure) => [withBasis(figure), tailPoints(figure)]), across, up);
}

function tailCurves(run, figures) {
  const charts = [];
  const each = Math.ceil(figures.length / Math.ceil(figures.length / COLOURS.length));
  for (let first = 0; first < figures.length; first += each) {
    charts.push(tailChart(figures.slice(first, first + each)));
  }
  const about = "The time at each percentile. Both axes are logarithmic.";
  return charts.length && section("tail", "Tail curve", remark(about), charts);
}
