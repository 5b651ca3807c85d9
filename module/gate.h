/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef LATPROBE_GATE_H
#define LATPROBE_GATE_H

#include <linux/netdevice.h>
#include <linux/pci.h>

struct gate {
	int ifindex;
	struct pci_dev *pdev;
	struct net_device *netdev;	/* only between gate_enter() and gate_leave() */
	bool holds_power;
};

/* Takes a reference to the PCI function behind an interface; gate_put() drops it. */
int gate_get(struct gate *gate, int ifindex);
void gate_put(struct gate *gate);

/*
 * On success the NIC is bound, awake and decoding, and stays so until gate_leave(), which must
 * follow within a millisecond or so. Nothing here reaches the device in the last @quiet_us.
 */
int gate_enter(struct gate *gate, u32 quiet_us);
void gate_leave(struct gate *gate);

/* Inside the gate, with interrupts off: whether the very next read is safe. */
int gate_check(const struct gate *gate);

#endif
