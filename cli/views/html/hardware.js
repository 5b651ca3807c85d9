// The PCIe tree, and the findings about it.

function linkText(link, isAlarming = false) {
  if (!link) return null;
  const rate = (speed, width) => `${speed ?? "?"} GT/s x${width ?? "?"}`;
  const text = listed(
    rate(link.speed_gts, link.width),
    link.downgraded && `capable of ${rate(link.max_speed_gts, link.max_width)}`,
    link.aspm && `ASPM ${link.aspm}`,
  );
  return html("span", { class: isAlarming ? "alert" : "faint" }, ` ${text}`);
}

// `nics` are those below a bridge, `depth` bridges from the root.
function bus(nics, depth) {
  const addresses = new Set(nics.map((nic) => nic.path[depth]).filter(Boolean));
  const bridges = [...addresses].map((bdf) => {
    const below = nics.filter((nic) => nic.path[depth] === bdf);
    const bridge = below[0].bridges.find((known) => known.bdf === bdf) ?? {};
    const about = listed(bridge.pcie_type, bridge.name);
    return [html("code", {}, bdf), ` ${about}`, linkText(bridge.link), bus(below, depth + 1)];
  });
  const ends = nics.filter((nic) => nic.path.length === depth).map((nic) => [
    html("code", {}, nic.bdf), " ", html("b", {}, listed(nic.iface, nic.name) || "NIC"),
    linkText(nic.link, nic.link?.downgraded),
    remark(listed(
      nic.driver, nic.interrupt_mode, `NUMA node ${nic.numa_node ?? "unknown"}`,
      !nic.path_complete && "bridges above it may be missing",
    )),
  ]);
  return html("ul", {}, [...bridges, ...ends].map((item) => html("li", {}, item)));
}

function pcieTree({ nics }) {
  const tree = nics?.length && html("div", { class: "bus" }, "Root complex", bus(nics, 0));
  return nics && section("pcie", "PCIe tree", tree || remark("This run has no PCI NIC."));
}

function findingList({ findings }) {
  return findings?.length && section("findings", "Findings", findings.map((finding) => [
    html("h3", {}, finding.title), remark(finding.evidence), html("code", {}, finding.fix),
  ]));
}
