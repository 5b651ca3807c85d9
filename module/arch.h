/* SPDX-License-Identifier: GPL-2.0-only */
/* All that the module knows about the processor: its counter, caches and calling convention. */
#ifndef LATPROBE_ARCH_H
#define LATPROBE_ARCH_H

#ifndef CONFIG_X86_64
#error "latprobe runs on x86-64 only; a port starts in this file"
#endif

#include <linux/types.h>
#include <asm/cacheflush.h>
#include <asm/ptrace.h>
#include <asm/tsc.h>

#include "abi.h"

/*
 * Counter ticks around `loads`. One asm statement, so that the compiler can put nothing inside
 * and the empty bracket differs by the loads alone. MFENCE drains earlier stores; each LFENCE
 * lets nothing start until all before it is done.
 */
#define ARCH_TIMED(loads, address, outputs...) ({					\
	u32 low0, high0, low1, high1;							\
											\
	asm volatile("mfence; lfence; rdtsc\n\t"					\
		     "movl %%eax, %[low]; movl %%edx, %[high]; lfence\n\t"		\
		     loads								\
		     "lfence; rdtsc"							\
		     : [low] "=&r" (low0), [high] "=&r" (high0),			\
		       "=&a" (low1), "=&d" (high1), ##outputs				\
		     : [at] "r" (address) : "memory");					\
	((u64)high1 << 32 | low1) - ((u64)high0 << 32 | low0);				\
})

#define ARCH_TIMED_ONE(move, address, value)						\
	ARCH_TIMED(move " (%[at]), %[a]\n\t", address, [a] "=&r" (value))

#define ARCH_TIMED_GROUP(move, address, values)						\
	ARCH_TIMED(move " (%[at]), %[a]\n\t" move " (%[at]), %[b]\n\t"			\
		   move " (%[at]), %[c]\n\t" move " (%[at]), %[d]\n\t", address,	\
		   [a] "=&r" ((values)[0]), [b] "=&r" ((values)[1]),			\
		   [c] "=&r" ((values)[2]), [d] "=&r" ((values)[3]))

static inline u64 arch_time_nothing(void)
{
	return ARCH_TIMED("", 0UL);
}

static inline u64 arch_time_load(const u32 *address, u32 *value)
{
	return ARCH_TIMED_ONE("movl", address, *value);
}

static inline u64 arch_time_read(const void __iomem *address, u32 width, u32 *value)
{
	if (width == 1)
		return ARCH_TIMED_ONE("movzbl", address, *value);
	if (width == 2)
		return ARCH_TIMED_ONE("movzwl", address, *value);
	return ARCH_TIMED_ONE("movl", address, *value);
}

/* No fence parts the reads, and none needs another's value, so they overlap if they can. */
static inline u64 arch_time_group(const void __iomem *address, u32 width,
				  u32 values[LATPROBE_GROUP_SIZE])
{
	if (width == 1)
		return ARCH_TIMED_GROUP("movzbl", address, values);
	if (width == 2)
		return ARCH_TIMED_GROUP("movzwl", address, values);
	return ARCH_TIMED_GROUP("movl", address, values);
}

#define arch_read_counter	rdtsc_ordered
#define get_syscall_number(regs)	((regs)->orig_ax)

/* On x86-64 a struct ftrace_regs is a struct pt_regs in which the arguments are filled in. */
#define arch_get_argument(registers, index)	\
	regs_get_kernel_argument((struct pt_regs *)(registers), index)

/* Whether the counters of all CPUs agree, and keep one rate. */
static inline bool arch_has_stable_counter(void)
{
	return !check_tsc_unstable();
}

static inline void arch_flush_line(u32 *address)
{
	clflush_cache_range(address, sizeof(*address));
}

#endif
