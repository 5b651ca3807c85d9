// Tables of medians with bars: the waterfalls, and figures that stand side by side.

const STATS_HEADERS = ["p50 ns", "p90", "p99", "max", "n"];
const statsCells = (ns) => [ns?.p50, ns?.p90, ns?.p99, ns?.max, ns?.n].map(number);
const median = (stage) => Math.max(stage.ns?.p50 ?? 0, 0);

function bar(stage, offset, scale) {
  const style = `left:${(100 * offset) / scale}%;width:${(100 * median(stage)) / scale}%`;
  return html("div", { class: "field" }, html("div", { class: stage.basis, style }));
}

function stageRow(stage, offset, scale) {
  const ends = stage.start && stage.end ? `from ${stage.start} to ${stage.end}` : "";
  const name = withBasis(stage) + (stage.below_floor ? " (below the noise floor)" : "");
  return [
    html("span", { title: ends }, name),
    ...statsCells(stage.ns),
    number(stage.raw_ns?.p50),
    stage.ns && bar(stage, offset, scale || 1),
  ];
}

function stageTable(stages, rows) {
  const reasons = stages.filter((stage) => stage.reason);
  return [
    table(["", ...STATS_HEADERS, "raw p50", "<"], rows),
    reasons.map((stage) => remark(`${stage.name}: ${stage.reason}`)),
  ];
}

// Each stage's bar starts where the one before ends. `wholes` span several stages.
function waterfall(stages, wholes) {
  wholes = wholes.filter(Boolean);
  const scale = most([sum(stages.map(median)), ...wholes.map(median)]);
  const rows = stages.map((stage, i) => stageRow(stage, sum(stages.slice(0, i).map(median)), scale));
  rows.push(...wholes.map((whole) => stageRow(whole, 0, scale)));
  return stageTable([...stages, ...wholes], rows);
}

function sideBySide(stages) {
  const scale = most(stages.map(median));
  return stageTable(stages, stages.map((stage) => stageRow(stage, 0, scale)));
}

function packetCounts(packets) {
  if (!packets) return null;
  const drops = packets.drops.map((d) => `${number(d.count)} dropped in ${d.place} (${d.reason})`);
  return remark(listed(
    `${number(packets.seen)} packets seen`, `${number(packets.complete)} complete`,
    `${number(packets.incomplete)} incomplete`, `${number(packets.lost_events)} events lost`,
    ...drops,
  ));
}

function waterfalls(run) {
  const parts = [
    run.stages?.length && [
      packetCounts(run.packets),
      waterfall(run.stages, [run.total, run.call]),
      run.subtotals?.length && [html("h3", {}, "Subtotals"), sideBySide(run.subtotals)],
    ],
    ...(run.timelines ?? []).map(({ name, packets, stages, total }) => [
      html("h3", {}, name), packetCounts(packets), waterfall(stages, [total]),
    ]),
    run.isr?.length && [
      html("h3", {}, "Interrupt handler replay"),
      waterfall(run.isr, [run.devices?.[0]?.budget]),
    ],
  ].filter(Boolean);
  const about = "Bars are medians, which need not add up to the median of the total. " +
    "Where there is a raw figure, the others have the cost of measuring taken out.";
  return parts.length && section("waterfall", "Waterfall", remark(about), parts);
}

function registerReads(run, figures) {
  const reads = figures.filter((figure) => figure.section === "reads");
  return reads.length && section("reads", "Register reads", sideBySide(reads));
}

function roundTrips({ stacks }) {
  const losses = stacks?.filter((stack) => stack.lost);
  return stacks?.length && section(
    "stacks", "Round trips", sideBySide(stacks),
    losses.map(({ name, lost, sent }) => remark(`${name}: lost ${number(lost)} of ${number(sent)}`)),
  );
}

function ruleSweep({ sweep }, figures) {
  const points = sweep?.filter((point) => point.ns);
  if (!points?.length) return null;
  const getLineName = (point) => (point.path ? `${point.path}, ${point.flow} flow` : point.filter);
  const lines = [...new Set(points.map(getLineName))].map((name) => {
    const own = points.filter((p) => getLineName(p) === name).map((p) => [p.rules, p.ns.p50]);
    return [name, own.sort(([a], [b]) => a - b)];
  });
  const across = linear(0, most(points.map((point) => point.rules)), (n) => `${number(n)} rules`);
  const up = linear(0, most(points.map(median)) * 1.05, duration);
  const rows = figures.filter((figure) => figure.section === "sweep");
  return section("sweep", "Median against rule count", lineChart(lines, across, up), sideBySide(rows));
}

function slowPackets({ slow }) {
  const cause = ({ kind, detail, stage, ns }) => `${kind} ${detail} in ${stage}, ${duration(ns)}`;
  return slow?.length && section("slow", "Slowest packets", table(
    ["path", "total ns", "at", "CPU", "<flow", "<causes"],
    slow.map((p) => [p.path, number(p.total_ns), duration(p.time_ns, 7), number(p.cpu), p.flow,
      p.causes.map(cause).join("; ") || "none seen"]),
  ));
}
