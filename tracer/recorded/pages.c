// SPDX-License-Identifier: GPL-2.0-only
/*
 * libtracecmd 1.3's own iterator keeps every chunk that it has decompressed and searches them all
 * for each page, so its memory grows with the file and its time with the square. It also ends
 * without a word at a damaged page. So each CPU's pages are streamed through libtraceevent's
 * kbuffer, provided that their first record proves to be the one that libtracecmd finds.
 */
#include <kbuffer.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zstd.h>

#include "tracer/graph/store.h"
#include "tracer/recorded/pages.h"

#define MAX_CHUNK_BYTES (64 << 20)
#define PAGES_A_READ 16

/* libtracecmd exports these without declaring them. */
struct tep_record *tracecmd_peek_data(struct tracecmd_input *input, int cpu) __attribute__((weak));
long tracecmd_get_cpu_file_size(struct tracecmd_input *input, int cpu) __attribute__((weak));
int tracecmd_page_size(struct tracecmd_input *input) __attribute__((weak));

struct source {
	struct tep_handle *tep;
	size_t page_bytes;
	ZSTD_DCtx *zstd;
	struct array packed;
};

/* One CPU's pages: plain, or a count of chunks, each with its packed and its full size. */
struct stream {
	struct tep_record record; /* the next; its data is nullptr at the end */
	struct kbuffer *kbuffer;
	bool compressed;
	uint64_t offset;
	uint64_t left; /* chunks, or else bytes */
	struct array pages;
	size_t next_page;
};

static void *take_bytes(struct stream *stream, void *to, size_t bytes)
{
	if (pread(STDIN_FILENO, to, bytes, stream->offset) != (ssize_t)bytes)
		refuse(DAMAGED);
	stream->offset += bytes;
	return to;
}

static uint32_t take_word(struct source *source, struct stream *stream)
{
	uint32_t word;

	return tep_read_number(source->tep, take_bytes(stream, &word, sizeof(word)),
			       sizeof(word));
}

/* Room for `bytes`, and a page more: a damaged record may claim to run past its page's end. */
static void *resized(struct source *source, struct array *array, size_t bytes)
{
	if (bytes > MAX_CHUNK_BYTES)
		refuse(DAMAGED);
	if (bytes + source->page_bytes > array->capacity) {
		array->bytes = 0;
		array_extend(array, bytes + source->page_bytes);
	}
	array->bytes = bytes;
	return array->items;
}

static void load_pages(struct source *source, struct stream *stream)
{
	if (stream->compressed) {
		size_t packed = take_word(source, stream), full = take_word(source, stream);

		take_bytes(stream, resized(source, &source->packed, packed), packed);
		if (ZSTD_decompressDCtx(source->zstd, resized(source, &stream->pages, full), full,
					source->packed.items, packed) != full)
			refuse(DAMAGED);
		stream->left--;
	} else {
		size_t most = PAGES_A_READ * source->page_bytes;
		size_t bytes = stream->left < most ? stream->left : most;

		take_bytes(stream, resized(source, &stream->pages, bytes), bytes);
		stream->left -= bytes;
	}
	stream->next_page = 0;
}

static void turn_page(struct source *source, struct stream *stream)
{
	struct tep_record *record = &stream->record;

	while (!record->data && (stream->left || stream->next_page < stream->pages.bytes)) {
		size_t room;

		if (stream->next_page >= stream->pages.bytes)
			load_pages(source, stream);
		room = stream->pages.bytes - stream->next_page;
		kbuffer_load_subbuffer(stream->kbuffer,
				       (char *)stream->pages.items + stream->next_page);
		if ((size_t)kbuffer_subbuffer_size(stream->kbuffer) >
		    (room < source->page_bytes ? room : source->page_bytes))
			refuse(DAMAGED);
		stream->next_page += source->page_bytes;
		if (!record->missed_events)
			record->missed_events = kbuffer_missed_events(stream->kbuffer);
		record->data = kbuffer_read_event(stream->kbuffer, &record->ts);
	}
}

static inline void advance(struct source *source, struct stream *stream)
{
	struct tep_record *record = &stream->record;

	record->missed_events = 0;
	if (record->data)
		record->data = kbuffer_next_event(stream->kbuffer, &record->ts);
	if (!record->data)
		turn_page(source, stream);
	if (!record->data)
		return;
	record->size = kbuffer_event_size(stream->kbuffer);
	if (record->size < 0 || (char *)record->data + record->size >
					(char *)stream->pages.items + stream->next_page)
		refuse(DAMAGED);
}

/* tep_kbuffer() would take the size of a long from the recorder, which may be a 32-bit program. */
static struct kbuffer *new_kbuffer(struct tep_handle *tep)
{
	bool wide = tep_get_header_page_size(tep) == 8, big = tep_is_file_bigendian(tep);
	struct kbuffer *kbuffer = kbuffer_alloc(wide ? KBUFFER_LSIZE_8 : KBUFFER_LSIZE_4,
						big ? KBUFFER_ENDIAN_BIG : KBUFFER_ENDIAN_LITTLE);

	if (kbuffer && tep_is_old_format(tep))
		kbuffer_set_old_format(kbuffer);
	return kbuffer;
}

/* Whether the pages begin with `first`, the record that libtracecmd reads from them. */
static bool open_stream(struct source *source, struct stream *stream, struct tep_record *first,
			uint64_t bytes, uint64_t compressed_at)
{
	*stream = (struct stream){
		.record.cpu = first->cpu,
		.kbuffer = new_kbuffer(source->tep),
		.compressed = compressed_at,
		.offset = compressed_at ?: first->offset / source->page_bytes * source->page_bytes,
	};
	if (!stream->kbuffer)
		return false;
	if (stream->compressed) {
		stream->left = take_word(source, stream);
	} else {
		char *stored = resized(source, &source->packed, first->record_size);

		/* Under another compression, the record's offset is none in the file. */
		if (pread(STDIN_FILENO, stored, first->record_size, first->offset) < first->size ||
		    !memmem(stored, first->record_size, first->data, first->size))
			return false;
		stream->left = bytes;
	}
	advance(source, stream);
	return stream->record.data && stream->record.size == first->size &&
	       !memcmp(stream->record.data, first->data, first->size);
}

static bool earlier(const struct stream *a, const struct stream *b)
{
	return a->record.ts < b->record.ts || (a->record.ts == b->record.ts && a < b);
}

static inline void sift_down(struct stream **heap, size_t count, size_t at)
{
	for (size_t child; (child = 2 * at + 1) < count; at = child) {
		struct stream *parent = heap[at];

		child += child + 1 < count && earlier(heap[child + 1], heap[child]);
		if (!earlier(heap[child], parent))
			break;
		heap[at] = heap[child];
		heap[child] = parent;
	}
}

bool pages_iterate(struct tracecmd_input *input, const char *buffer, record_reader read, void *data)
{
	static struct stream streams[MAX_CPUS], *heap[MAX_CPUS];
	static uint64_t places[MAX_CPUS];
	static struct source source;
	size_t count = 0;

	if (!tracecmd_peek_data || !tracecmd_get_cpu_file_size || !tracecmd_page_size)
		return false;
	source.tep = tracecmd_get_tep(input);
	source.page_bytes = tracecmd_page_size(input);
	source.zstd = source.zstd ?: ZSTD_createDCtx();
	find_compressed(source.tep, buffer, places);
	for (int cpu = 0; cpu < MAX_CPUS; cpu++) {
		struct tep_record *first = tracecmd_peek_data(input, cpu);
		long bytes = tracecmd_get_cpu_file_size(input, cpu);

		if (!first && bytes > (long)source.page_bytes)
			refuse(DAMAGED);
		if (!first)
			continue;
		heap[count] = &streams[count];
		if (!source.zstd || !open_stream(&source, heap[count++], first, bytes,
						 places[first->cpu % MAX_CPUS]))
			return false;
	}
	for (size_t at = count; at--;)
		sift_down(heap, count, at);
	while (count) {
		read(input, &heap[0]->record, heap[0]->record.cpu, data);
		advance(&source, heap[0]);
		if (!heap[0]->record.data)
			heap[0] = heap[--count];
		sift_down(heap, count, 0);
	}
	return true;
}
