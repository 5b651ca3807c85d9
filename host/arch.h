/* SPDX-License-Identifier: GPL-2.0-only */
/* All that latprobe's user-space C knows about the processor. */
#ifndef LATPROBE_HOST_ARCH_H
#define LATPROBE_HOST_ARCH_H

#include <stdint.h>

#ifndef __x86_64__
#error "latprobe runs on x86-64 only; a port starts in this file"
#endif

#define ARCH_CACHE_LINE 64

/* Orders memory that a device shares. x86 keeps loads and stores in order, if the compiler does. */
static inline void arch_dma_barrier(void)
{
	__asm__ volatile("" ::: "memory");
}

static inline uint64_t arch_cycles(void)
{
	__builtin_ia32_lfence();
	return __builtin_ia32_rdtsc();
}

/* Whether the processor is QEMU's software emulation, which signs itself "TCGTCGTCGTCG". */
static inline int arch_is_emulated(void)
{
	uint32_t leaf = 0x40000000, b, c = 0, d;

	__asm__("cpuid" : "+a"(leaf), "=b"(b), "+c"(c), "=d"(d));
	return b == 0x54474354 && c == 0x43544743 && d == 0x47435447;
}

#endif
