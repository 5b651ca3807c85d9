// SPDX-License-Identifier: GPL-2.0-only
#include <stdlib.h>
#include <string.h>

#include "tracer/graph/store.h"

#define MAX_NAMES 500000
#define MAX_ITEMS 2000000
#define GOLDEN_RATIO 0x9e3779b97f4a7c15ULL

__thread jmp_buf refusal_point;
__thread const char *refusal;

void refuse(const char *reason)
{
	refusal = reason;
	longjmp(refusal_point, 1);
}

static void *allocated(void *memory)
{
	if (!memory)
		refuse("more than fits in memory");
	return memory;
}

void *array_extend(struct array *array, size_t bytes)
{
	size_t start = array->bytes;

	if (start + bytes > array->capacity) {
		array->items = allocated(realloc(array->items, 2 * (start + bytes)));
		array->capacity = 2 * (start + bytes);
	}
	array->bytes += bytes;
	return memset((char *)array->items + start, 0, bytes);
}

static struct map_slot *find_slot(const struct map *map, uint64_t key)
{
	size_t at = ((key ^ key >> 29) * GOLDEN_RATIO) >> 32;

	for (;; at++) {
		struct map_slot *slot = &map->slots[at & (map->size - 1)];

		if (!slot->used || slot->key == key)
			return slot;
	}
}

static __attribute__((noinline)) void grow_map(struct map *map)
{
	struct map bigger = { .size = map->size ? 2 * map->size : 64, .used = map->used };

	bigger.slots = allocated(calloc(bigger.size, sizeof(*bigger.slots)));
	for (size_t i = 0; i < map->size; i++)
		if (map->slots[i].used)
			*find_slot(&bigger, map->slots[i].key) = map->slots[i];
	free(map->slots);
	*map = bigger;
}

inline __attribute__((always_inline)) uint32_t *map_value(struct map *map, uint64_t key)
{
	struct map_slot *slot;

	if (4 * map->used >= map->size)
		grow_map(map);
	slot = find_slot(map, key);
	if (!slot->used) {
		*slot = (struct map_slot){ .key = key, .value = NONE, .used = true };
		map->used++;
	}
	return &slot->value;
}

void *table_item(struct table *table, uint64_t key, size_t size)
{
	uint32_t *position = map_value(&table->index, key);

	if (*position == NONE) {
		if (table->index.used > MAX_ITEMS)
			refuse("more than " TEXT_OF(MAX_ITEMS) " distinct tasks or buffers");
		array_extend(&table->items, size);
		*position = table->index.used - 1;
	}
	return (char *)table->items.items + *position * size;
}

void table_free(struct table *table)
{
	free(table->index.slots);
	free(table->items.items);
}

static uint64_t hash_text(const char *text, size_t length)
{
	uint64_t hash = length, word;

	for (; length >= sizeof(word); text += sizeof(word), length -= sizeof(word)) {
		memcpy(&word, text, sizeof(word));
		hash = (hash ^ hash >> 32 ^ word) * GOLDEN_RATIO;
	}
	for (word = 0; length; length--)
		word = word << 8 | (unsigned char)*text++;
	return (hash ^ hash >> 32 ^ word) * GOLDEN_RATIO;
}

uint32_t names_number(struct names *names, const char *name, size_t length)
{
	for (uint64_t key = hash_text(name, length);; key++) {
		uint32_t *number = map_value(&names->index, key);
		const char *known;

		if (*number == NONE) {
			if (names->index.used > MAX_NAMES)
				refuse("more than " TEXT_OF(MAX_NAMES) " distinct names");
			*number = array_count(&names->starts, size_t);
			*array_add(&names->starts, size_t) = names->text.bytes;
			memcpy(array_extend(&names->text, length + 1), name, length);
			return *number;
		}
		known = array_at(&names->text, char, *array_at(&names->starts, size_t, *number));
		if (!strncmp(known, name, length) && !known[length])
			return *number;
	}
}

void names_free(struct names *names)
{
	free(names->index.slots);
	free(names->text.items);
	free(names->starts.items);
}
