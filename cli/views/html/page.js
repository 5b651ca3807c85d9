// Puts the page together. A section that does not apply to the run returns nothing.

function summary({ machine, notes, packets }) {
  const counter = machine.tsc_hz && `counter at ${(machine.tsc_hz / 1e9).toFixed(3)} GHz`;
  const warning = "Emulated machine: these times say nothing about real hardware.";
  return [
    remark(listed(machine.kernel && `Linux ${machine.kernel}`, machine.cpu, counter)),
    machine.emulated && html("p", { class: "alert" }, warning),
    packets?.lost_events > 0 && html("p", { class: "alert" }, `${number(packets.lost_events)} events lost.`),
    notes.map((note) => html("p", {}, note)),
  ];
}

function setup({ settings, machine, probes }) {
  const cost = probes?.cost_ns != null && `${number(probes.cost_ns)} ns each (${probes.basis})`;
  const hits = probes?.hits_per_packet && `${probes.hits_per_packet} hits a packet`;
  const rows = [...Object.entries(settings), ...Object.entries(machine.tuning)];
  if (probes) rows.push(["probes", listed(hits, cost) || null]);
  const cells = rows.map(([name, value]) => [name, String(value ?? "-")]);
  return rows.length && section("settings", "Settings", table(["name", "<value"], cells));
}

const SECTIONS = [summary, waterfalls, registerReads, roundTrips, ruleSweep, histograms, tailCurves,
  slowPackets, flameGraph, functionTimes, pcieTree, findingList, setup];

const { run, figures } = JSON.parse(document.getElementById("data").textContent);
filled(document.querySelector("main"), {}, SECTIONS.map((build) => build(run, figures)));
