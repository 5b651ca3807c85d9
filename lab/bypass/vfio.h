/* SPDX-License-Identifier: GPL-2.0-only */
/* A PCI function that vfio-pci holds: its registers, and the only memory that it can reach. */
#ifndef LATPROBE_LAB_BYPASS_VFIO_H
#define LATPROBE_LAB_BYPASS_VFIO_H

#include "lab/bypass/port.h"

/* Where the device sees `memory`: low, and clear of the addresses that x86 keeps for itself. */
#define VFIO_BUS_ADDRESS 0x10000000ULL

struct vfio {
	int container, group, device;
	void *registers; /* BAR 0 */
	size_t registers_size;
	void *memory;
	size_t memory_size;
};

/* Returns 0 or a negative errno. Either way the caller calls vfio_close(). */
int vfio_open(struct vfio *v, const char *group_path, const char *bdf, size_t memory_size,
	      struct failure *failure);

/* Lets the device start DMA. Returns 0 or a negative errno. */
int vfio_enable_dma(struct vfio *v, struct failure *failure);

/* The kernel stops the device's DMA, as it does if the process dies. */
void vfio_close(struct vfio *v);

#endif
