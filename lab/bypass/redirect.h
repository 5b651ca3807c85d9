/* SPDX-License-Identifier: GPL-2.0-only */
/* Which frames go to the AF_XDP sockets. Mirrored in xdp.py. */
#ifndef LATPROBE_LAB_BYPASS_REDIRECT_H
#define LATPROBE_LAB_BYPASS_REDIRECT_H

#include <linux/types.h>

#define MAX_QUEUES 256

struct claim {
	__be32 ip; /* 0: every frame, on an interface that is latprobe's alone */
	__be16 port; /* UDP to it, and echo replies that have it as their identifier */
	__u16 answers_pings;
};

#endif
