/* SPDX-License-Identifier: GPL-2.0-only */
/* The Internet checksum of RFC 1071, which comes out right in either byte order. */
#ifndef LATPROBE_LAB_BYPASS_CHECKSUM_H
#define LATPROBE_LAB_BYPASS_CHECKSUM_H

#include <stdint.h>
#include <string.h>

/* Sums of parts may be added, if only the last part has an odd size. */
static inline uint64_t sum_words(const void *data, size_t size)
{
	const uint8_t *next = data;
	uint64_t sum = 0;
	uint32_t word;

	for (; size >= sizeof(word); size -= sizeof(word), next += sizeof(word)) {
		memcpy(&word, next, sizeof(word));
		sum += word;
	}
	if (size) {
		word = 0;
		memcpy(&word, next, size);
		sum += word;
	}
	return sum;
}

/* 0 for data that holds its own, correct checksum. */
static inline uint16_t checksum_of(uint64_t sum)
{
	while (sum >> 16)
		sum = (sum & 0xffff) + (sum >> 16);
	return ~sum;
}

#endif
