/* SPDX-License-Identifier: GPL-2.0-only */
/* Room for a tcpdump expression, which tracer/expression.py fills in before the load. */
#ifndef LATPROBE_EXPRESSION_H
#define LATPROBE_EXPRESSION_H

#include <linux/types.h>
#include <bpf/bpf_helpers.h>

#define HEADER_BYTES 128

/*
 * @header: the packet from its IP header on, in a map value with HEADER_BYTES readable bytes
 * @available: how many of those are the packet's; a load past them rejects it
 * @wire_length: what the expression's `len` stands for
 *
 * Returns 1 for a match, else 0. Left as it is, it matches every packet.
 *
 * The verifier refuses instructions that no edge leads to, but deletes those behind a branch
 * that it can predict, along with the branch. So the unused room costs nothing at run time.
 * The function must have a frame of its own: an expression keeps its scratch words there.
 */
static __noinline int expression_matches(const __u8 *header, __u32 available, __u32 wire_length)
{
	register const __u8 *r1 asm("r1") = header;
	register __u64 r2 asm("r2") = available;
	register __u64 r3 asm("r3") = wire_length;
	register __u64 r0 asm("r0");

	asm volatile("r0 = 1\n"
		     "if r0 == 1 goto +1022\n"
		     ".rept 1022\n"
		     "r0 = 0x70636170\n"
		     ".endr\n"
		     : "=r"(r0), "+r"(r1), "+r"(r2), "+r"(r3)
		     :
		     : "r4", "r5", "memory");
	return r0;
}

#endif
