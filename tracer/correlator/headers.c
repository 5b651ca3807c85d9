// SPDX-License-Identifier: GPL-2.0-only
/* The logged first bytes of a packet, from its IP header on. */
#include <netinet/in.h>
#include <string.h>

#include "tracer/correlator/state.h"

void push_header(struct cpu *cpu, const struct event *event)
{
	bool is_start = event->type == EVENT_HEADER_START;
	struct header *header;

	cpu->header_count += is_start;
	header = &cpu->headers[(cpu->header_count - 1) % 4];
	memcpy(header->bytes + (is_start ? 0 : HEADER_PART_BYTES), event, HEADER_PART_BYTES);
	header->length = event->flags < LOGGED_HEADER_BYTES ? event->flags : LOGGED_HEADER_BYTES;
}

/* The header that was logged for `event`, or nullptr. */
const struct header *pop_header(struct cpu *cpu, const struct event *event)
{
	return event->flags & FLAG_HEADER && cpu->header_count ? &cpu->headers[--cpu->header_count % 4] :
								 nullptr;
}

void store_header(struct packet *packet, const struct header *header)
{
	if (!header)
		return;
	memcpy(packet->row.header, header->bytes, sizeof(header->bytes));
	packet->row.header_length = header->length;
}

static uint32_t read_big_endian(const uint8_t *bytes, int count)
{
	uint32_t value = 0;

	while (count--)
		value = value << 8 | *bytes++;
	return value;
}

struct header_summary summarize_header(const uint8_t *header, uint32_t length)
{
	struct header_summary summary = {};
	uint32_t total_bytes;

	if (length < 20)
		return summary;
	if (header[0] >> 4 == 4) {
		summary.protocol = header[9];
		summary.header_bytes = (header[0] & 15) * 4;
		summary.is_fragment = read_big_endian(header + 6, 2) & 0x3fff;
		summary.is_later_fragment = read_big_endian(header + 6, 2) & 0x1fff;
		summary.flow_key = read_big_endian(header + 12, 4);
		total_bytes = read_big_endian(header + 2, 2);
	} else {
		summary.protocol = header[6];
		summary.header_bytes = 40;
		summary.flow_key = read_big_endian(header + 20, 4);
		total_bytes = read_big_endian(header + 4, 2);
		total_bytes += total_bytes ? 40 : 0;
		if (summary.protocol == IPPROTO_FRAGMENT && length >= 48) {
			summary.protocol = header[40];
			summary.header_bytes += 8;
			summary.is_fragment = true;
			summary.is_later_fragment = read_big_endian(header + 42, 2) & 0xfff8;
		}
	}

	const uint8_t *transport = header + summary.header_bytes;
	uint32_t transport_bytes = length > summary.header_bytes ? length - summary.header_bytes : 0;

	if (summary.is_later_fragment || transport_bytes < 4)
		return summary;
	summary.flow_key ^= read_big_endian(transport, 4) * 0x9e3779b1;
	summary.destination_port = read_big_endian(transport + 2, 2);
	if (summary.protocol == IPPROTO_TCP && transport_bytes > 12) {
		summary.sequence = read_big_endian(transport + 4, 4);
		summary.header_bytes += (transport[12] >> 4) * 4;
		/* BIG TCP writes a length of 0. */
		summary.has_sequence = total_bytes >= summary.header_bytes;
	} else if (summary.protocol == IPPROTO_UDP) {
		summary.header_bytes += 8;
	}
	summary.payload_bytes = total_bytes > summary.header_bytes ? total_bytes - summary.header_bytes : 0;
	return summary;
}
