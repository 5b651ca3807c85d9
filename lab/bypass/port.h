/* SPDX-License-Identifier: GPL-2.0-only */
/* A way to move raw frames: AF_XDP, or a NIC's own rings. No call blocks. */
#ifndef LATPROBE_LAB_BYPASS_PORT_H
#define LATPROBE_LAB_BYPASS_PORT_H

#include <errno.h>
#include <stddef.h>
#include <stdint.h>

struct frame {
	const uint8_t *data;
	size_t length; /* above ETH_FRAME_LEN, `data` need not hold it all */
	bool damaged; /* the NIC saw a bad CRC */
};

struct port {
	/* Whether there was a frame. It stays valid until the next call. */
	bool (*receive)(struct port *, struct frame *);
	/* Room for the next frame to send, or nullptr if the ring is full. */
	uint8_t *(*claim)(struct port *);
	/* Sends the claimed frame. Unless `doorbell` is null, it gets the time of the doorbell. */
	void (*send)(struct port *, size_t length, int64_t *doorbell);
	/* How many frames have found no room in the receive ring. */
	uint64_t (*missed)(struct port *);
	/* Frees the port. */
	void (*close)(struct port *);
};

/* Why a port did not open. Mirrored in port.py. */
struct failure {
	const char *step;
	int error;
};

/* Records a step's negative errno, and passes it on. */
static inline int failed(struct failure *failure, const char *step, int error)
{
	*failure = (struct failure){ step, -error };
	return error;
}

#endif
