// SPDX-License-Identifier: GPL-2.0-only
/* Never loaded. Its BTF gives Python the layouts and enumerations that it shares with C. */
#include "module/abi.h"
#include "tracer/correlator/types.h"

struct {
	struct event event;
	struct capture_state capture_state;
	struct latprobe_capture latprobe_capture;
	struct packet_row packet_row;
	struct activity activity;
	struct function_event function_event;
	struct correlator_config correlator_config;
	struct correlator_counters correlator_counters;
	enum event_type event_type;
	enum event_flag event_flag;
	enum point point;
	enum packet_status packet_status;
	enum packet_flag packet_flag;
	enum occupant_kind occupant_kind;
	enum correlator_limit correlator_limit;
} *types;
