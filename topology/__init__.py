"""Where a NIC sits: the PCIe tree, NUMA node, interrupts and their settings."""
