// SPDX-License-Identifier: GPL-2.0-only
/* Replays logs from stdin: each is a config, a count, the events and their CPUs. */
#include <stdio.h>

#include "tracer/correlator/correlator.c"

int main(void)
{
	static struct correlator_config config;
	static struct packet_row rows[64];
	uint64_t count, row_count = 0;

	while (fread(&config, sizeof(config), 1, stdin) && fread(&count, sizeof(count), 1, stdin)) {
		struct correlator *correlator = correlator_create(1024, 16);
		struct event *events = allocate_zeroed(count * sizeof(*events));
		uint16_t *cpus = allocate_zeroed(count * sizeof(*cpus));

		if (fread(events, sizeof(*events), count, stdin) != count ||
		    fread(cpus, sizeof(*cpus), count, stdin) != count)
			return 2;
		correlator_configure(correlator, &config);
		for (uint64_t index = 0; index < count; index++) {
			correlator_replay(correlator, &events[index], &cpus[index], 1);
			row_count += correlator_take_rows(correlator, rows, 64);
		}
		correlator_flush(correlator, 0);

		/* The sanitizer cannot see into the pool: each packet must be free, exactly once. */
		uint32_t free_count = 0;

		for (const struct packet *packet = correlator->free_packets;
		     packet && free_count <= correlator->pool_used; packet = packet->next_in_bucket)
			free_count++;
		if (free_count != correlator->pool_used) {
			fprintf(stderr, "%u of %u packets are free\n", free_count, correlator->pool_used);
			return 1;
		}
		correlator_destroy(correlator);
		free(cpus);
		free(events);
	}
	printf("%lu\n", row_count);
}
