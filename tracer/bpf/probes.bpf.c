// SPDX-License-Identifier: GPL-2.0-only
/* One program for each row of the trace-point table. User space loads those that it needs. */
#include "backend.h"
#include "module/trace_points.h"

#include "module/handlers.h"

char LICENSE[] SEC("license") = "GPL";

#define SECTION_tracepoint(hook) "tp_btf/" hook
#define SECTION_function(hook) "fentry/" hook
#define SECTION_function_exit(hook) "fexit/" hook
#define SECTION_xdp_entry(hook) "fentry"
#define SECTION_xdp_exit(hook) "fexit"

#define ARG(index) ((void *)args[index])
#define VALUE(index) (args[index])
#define DEFINE_PROGRAM(name, kind, hook, roles, traffic, fallback_for, points, handler) \
	SEC(SECTION_##kind(#hook)) int name(__u64 *args) \
	{ \
		enum { PROBE = TRACE_POINT_##name }; \
		struct capture *capture = 0; \
		handler; \
		return 0; \
	}

FOR_EACH_TRACE_POINT(DEFINE_PROGRAM)

/* latprobe's own XDP program, for an interface that has none. */
SEC("xdp.frags")
int xdp_stamp(struct xdp_md *unused)
{
	log_value(0, EVENT_XDP_STAMP, 0);
	return XDP_PASS;
}

/* Run from user space: the caller's PID outside any PID namespace. */
SEC("raw_tp")
int get_own_pid(void *unused)
{
	return bpf_get_current_pid_tgid() >> 32;
}

/* Pairs that user space attaches to the functions that function_graph found. */
#define FUNCTION_PROBES(index) \
	SEC("fentry") int function_##index##_entry(void *unused) \
	{ \
		log_value(0, EVENT_FUNCTION_ENTRY, index); \
		return 0; \
	} \
	SEC("fexit") int function_##index##_exit(void *unused) \
	{ \
		log_value(0, EVENT_FUNCTION_EXIT, index); \
		return 0; \
	}
#define TEN_FUNCTIONS(tens) \
	FUNCTION_PROBES(tens##0) FUNCTION_PROBES(tens##1) FUNCTION_PROBES(tens##2) \
	FUNCTION_PROBES(tens##3) FUNCTION_PROBES(tens##4) FUNCTION_PROBES(tens##5) \
	FUNCTION_PROBES(tens##6) FUNCTION_PROBES(tens##7) FUNCTION_PROBES(tens##8) \
	FUNCTION_PROBES(tens##9)

TEN_FUNCTIONS()
TEN_FUNCTIONS(1)
