/* SPDX-License-Identifier: GPL-2.0-only */
/* All that the BPF probes know about the processor: x86-64's system calls and store ordering. */
#pragma once

#include <asm/unistd_64.h>

struct pt_regs {
	unsigned long orig_ax;
} __attribute__((preserve_access_index));

#define get_syscall_number(regs) ((regs)->orig_ax)

/* x86 does not reorder stores, so only the compiler must be kept from it. */
#define store_release(target, value) \
	do { \
		asm volatile("" ::: "memory"); \
		(target) = (value); \
	} while (0)
