// SPDX-License-Identifier: GPL-2.0-only
/* Where a version 7 file keeps each CPU's data, as trace-cmd.dat.v7(5) lays it out. */
#include <stdio.h>
#include <string.h>

#include "tracer/recorded/pages.h"

#define MAGIC_BYTES 10
#define SECTION_HEADER_BYTES 16
#define OPTION_DONE 0
#define OPTION_BUFFER 3
#define MAX_OPTIONS 100000

static uint64_t number(struct tep_handle *tep, FILE *file, int bytes)
{
	uint64_t raw = 0;

	return fread(&raw, bytes, 1, file) ? tep_read_number(tep, &raw, bytes) : 0;
}

/* Reads a string, and says whether it is `expected`. */
static bool string_is(FILE *file, const char *expected)
{
	bool same = true;

	for (int c; (c = getc(file)) > 0;)
		same = same && c == (unsigned char)*expected++;
	return same && !*expected;
}

static void read_buffer_option(struct tep_handle *tep, FILE *file, const char *buffer,
			       uint64_t *places)
{
	fseek(file, 8, SEEK_CUR); /* the section's offset */
	if (!string_is(file, buffer))
		return;
	string_is(file, ""); /* the clock */
	fseek(file, 4, SEEK_CUR); /* the page size */
	for (uint32_t cpus = number(tep, file, 4); cpus && !feof(file); cpus--) {
		uint32_t cpu = number(tep, file, 4);

		places[cpu % MAX_CPUS] = number(tep, file, 8);
		fseek(file, 8, SEEK_CUR); /* the size */
	}
}

static void read_options(struct tep_handle *tep, FILE *file, const char *buffer, uint64_t *places)
{
	uint64_t next = number(tep, file, 8) + SECTION_HEADER_BYTES;

	for (int i = 0; i < MAX_OPTIONS && !fseek(file, next, SEEK_SET); i++) {
		int option = number(tep, file, 2);

		next += 2 + 4 + number(tep, file, 4);
		if (option == OPTION_BUFFER)
			read_buffer_option(tep, file, buffer, places);
		if (option == OPTION_DONE) {
			next = number(tep, file, 8);
			if (!next)
				return;
			next += SECTION_HEADER_BYTES;
		}
	}
}

void find_compressed(struct tep_handle *tep, const char *buffer, uint64_t places[MAX_CPUS])
{
	FILE *file = fopen(TRACE_FILE, "rb");

	memset(places, 0, MAX_CPUS * sizeof(*places));
	if (!file)
		return;
	fseek(file, MAGIC_BYTES, SEEK_SET);
	if (string_is(file, "7")) {
		fseek(file, 1 + 1 + 4, SEEK_CUR); /* byte order, size of a long, page size */
		if (string_is(file, "zstd")) {
			string_is(file, ""); /* its version */
			read_options(tep, file, buffer, places);
		}
	}
	fclose(file);
}
