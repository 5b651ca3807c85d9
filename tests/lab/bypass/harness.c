// SPDX-License-Identifier: GPL-2.0-only
/*
 * Serves frames from stdin, and writes the replies to stdout; each has its length in front.
 * Every buffer has its exact size, so that AddressSanitizer sees one byte too many.
 */
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>

#include "lab/bypass/endpoint.h"

static uint8_t *in, *out;
static int stop;

static bool read_frame(struct port *port, struct frame *frame)
{
	uint16_t length;

	free(in);
	stop = !fread(&length, sizeof(length), 1, stdin);
	if (stop)
		return false;
	in = malloc(length);
	*frame = (struct frame){ .data = in, .length = fread(in, 1, length, stdin) };
	return true;
}

static uint8_t *claim(struct port *port)
{
	return out = malloc(ETH_FRAME_LEN);
}

static void write_frame(struct port *port, size_t length, int64_t *doorbell)
{
	fwrite(&(uint16_t){ length }, sizeof(uint16_t), 1, stdout);
	fwrite(out, 1, length, stdout);
	free(out);
}

int main(void)
{
	struct port port = { .receive = read_frame, .claim = claim, .send = write_frame };
	struct endpoint endpoint = {
		.port = &port,
		.self = { { 2, 0, 0, 0, 0, 1 }, htons(7470), inet_addr("192.0.2.1") },
	};
	struct turn turns[3];

	endpoint_serve(&endpoint, turns, 3, false, &stop);
	for (int reason = 0; reason < DROP_REASONS; reason++)
		fprintf(stderr, "%lu ", endpoint.drops[reason]);
	return 0;
}
