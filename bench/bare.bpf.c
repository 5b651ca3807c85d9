// SPDX-License-Identifier: GPL-2.0-only
/* The least that any BPF tracer pays for a hit: it reads the clock, and keeps nothing else. */
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

char LICENSE[] SEC("license") = "GPL";

__u64 latest_ns;

SEC("raw_tp")
int stamp(void *unused)
{
	latest_ns = bpf_ktime_get_ns();
	return 0;
}
