/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * What /dev/latprobe takes and gives. The register requests fail with:
 *
 * ENODEV      the interface is gone, or has no PCI function
 * EOPNOTSUPP  the device is not on the allow-list
 * EACCES      the register is not on the allow-list
 * ENETDOWN    the interface is down, detached or without a link
 * EHOSTDOWN   the device is suspended, or cut off after a bus error
 * ENXIO       the device does not decode memory, or its BAR is not set up
 * EBUSY       a reset, an unbind or the like held the device for too long
 * EIO         a read gave all ones
 * EINTR       a signal came; `done` samples were delivered
 */
#ifndef LATPROBE_ABI_H
#define LATPROBE_ABI_H

#include <linux/ioctl.h>
#include <linux/types.h>

#include "events.h"

#define LATPROBE_MAX_REGISTERS	4
#define LATPROBE_NAME_SIZE	24
#define LATPROBE_GROUP_SIZE	4
#define LATPROBE_MAX_GAP_US	10000

enum latprobe_interrupt_mode { LATPROBE_INTX, LATPROBE_MSI, LATPROBE_MSIX };

enum latprobe_pattern {
	LATPROBE_SINGLE,	/* one read of the first register */
	LATPROBE_GROUP,		/* LATPROBE_GROUP_SIZE of them in one bracket */
	LATPROBE_REPLAY,	/* both registers, then a descriptor and its buffer */
};

struct latprobe_register {
	__u32 bar;
	__u32 offset;
	__u32 width;
};

struct latprobe_description {
	__u32 ifindex;		/* in; of the caller's network namespace */
	__u32 interrupt_mode;
	__u32 count;
	struct latprobe_register registers[LATPROBE_MAX_REGISTERS];
	char names[LATPROBE_MAX_REGISTERS][LATPROBE_NAME_SIZE];
};

/* Counter ticks. Each figure includes one empty bracket. */
struct latprobe_sample {
	__u64 bracket;
	__u64 reads[2];
	__u64 flushed_loads[2];
	__u64 warm_loads[2];
};

struct latprobe_request {
	__u64 samples;		/* the address of `count` struct latprobe_sample */
	__u32 ifindex;
	__u32 pattern;
	__u32 count;
	__u32 gap_us;		/* leave the device alone for this long before each sample */
	struct latprobe_register registers[2];
	__u32 done;		/* out */
	__u32 reserved;
};

#define LATPROBE_MAX_PROBES	192

/* Nonzero for each member, by its index in the trace-point table. */
struct latprobe_probe_set {
	__u8 members[LATPROBE_MAX_PROBES];
};

/* After this request, mmap() gives a struct capture_state and then the rings. */
struct latprobe_capture {
	__u64 filter;		/* the address of `filter_length` classic BPF instructions */
	__u32 filter_length;
	__u32 uses_functions;
	struct capture_constants constants;
	__u32 own_pid;		/* out, as are the rest */
	__u32 cpu_count;
	__u32 rings_offset;
	struct latprobe_probe_set available;
};

#define LATPROBE_DESCRIBE	_IOWR(0xb9, 1, struct latprobe_description)
#define LATPROBE_MEASURE	_IOWR(0xb9, 2, struct latprobe_request)
#define LATPROBE_CAPTURE	_IOWR(0xb9, 3, struct latprobe_capture)
#define LATPROBE_ATTACH		_IOWR(0xb9, 4, struct latprobe_probe_set)

#endif
