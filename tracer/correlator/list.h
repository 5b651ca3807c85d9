/* SPDX-License-Identifier: GPL-2.0-only */
/* Circular, intrusive lists. A node that is in no list points at itself. */
#pragma once

#include <stddef.h>

struct list {
	struct list *next, *previous;
};

#define CONTAINER_OF(node, type, member) ((type *)((char *)(node) - offsetof(type, member)))

static inline void list_init(struct list *list)
{
	list->next = list->previous = list;
}

static inline bool list_is_empty(const struct list *list)
{
	return list->next == list;
}

static inline void list_remove(struct list *node)
{
	node->previous->next = node->next;
	node->next->previous = node->previous;
	list_init(node);
}

/* Moves `node` from its list, if any. Before a list's head is that list's end. */
static inline void list_move_before(struct list *position, struct list *node)
{
	list_remove(node);
	*node = (struct list){ position, position->previous };
	position->previous->next = node;
	position->previous = node;
}
