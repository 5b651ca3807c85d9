/* SPDX-License-Identifier: GPL-2.0-only */
/* Growing arrays, hash maps and interned names. All start out as zeroed memory. */
#ifndef LATPROBE_GRAPH_STORE_H
#define LATPROBE_GRAPH_STORE_H

#include <setjmp.h>
#include <stddef.h>
#include <stdint.h>

#define NONE UINT32_MAX
#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define TEXT_OF_(value) #value
#define TEXT_OF(value) TEXT_OF_(value)

/* Past a limit or out of memory, refuse() jumps to where the library was entered. */
extern __thread jmp_buf refusal_point;
extern __thread const char *refusal;
[[noreturn]] void refuse(const char *reason);

struct array {
	void *items;
	size_t bytes;
	size_t capacity;
};

/* Returns `bytes` new zeroed bytes at the end. Earlier items may move. */
void *array_extend(struct array *array, size_t bytes);

#define array_count(array, type) ((array)->bytes / sizeof(type))
#define array_at(array, type, index) ((type *)(array)->items + (index))
#define array_add(array, type) ((type *)array_extend(array, sizeof(type)))

struct map_slot {
	uint64_t key;
	uint32_t value;
	bool used;
};

struct map {
	struct map_slot *slots;
	size_t size;
	size_t used;
};

/* Where the value of `key` is kept, until the next call. A new key's value is NONE. */
uint32_t *map_value(struct map *map, uint64_t key);

/* Items of one size, found by key. */
struct table {
	struct map index;
	struct array items;
};

/* The item of `key`, zeroed if it is new. It may move at the next call. */
void *table_item(struct table *table, uint64_t key, size_t size);
void table_free(struct table *table);

struct names {
	struct map index;
	struct array text; /* the names in the order of their numbers, each ended by a NUL */
	struct array starts;
};

/* Numbers names from 0, in the order in which they first come. */
uint32_t names_number(struct names *names, const char *name, size_t length);
void names_free(struct names *names);

#endif
