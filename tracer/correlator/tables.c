// SPDX-License-Identifier: GPL-2.0-only
/* The tasks and sockets that events have named. Idle ones are freed. */
#include <stdlib.h>

#include "tracer/correlator/state.h"

static struct table_entry **find_link(struct table_entry **table, uint32_t key)
{
	struct table_entry **link = &table[hash_key(key, BUCKET_BITS)];

	while (*link && (*link)->key != key)
		link = &(*link)->next;
	return link;
}

static void free_entry(struct table_entry **link)
{
	struct table_entry *entry = *link;

	*link = entry->next;
	free(entry);
}

struct task *find_task(struct correlator *self, uint32_t tid)
{
	return (struct task *)*find_link(self->tasks, tid);
}

struct task *get_task(struct correlator *self, uint32_t tid)
{
	struct table_entry **link = find_link(self->tasks, tid);

	if (!*link) {
		struct task *task = allocate_zeroed(sizeof(*task));

		task->entry.key = task->context.id = tid;
		list_init(&task->call_packets);
		*link = &task->entry;
	}
	(*link)->last_ns = self->now_ns;
	return (struct task *)*link;
}

struct socket *get_socket(struct correlator *self, uint32_t socket_id)
{
	struct table_entry **link = find_link(self->sockets, socket_id);

	if (!*link) {
		struct socket *socket = allocate_zeroed(sizeof(*socket));

		socket->entry.key = socket_id;
		socket->is_selected = self->config.selects_all;
		list_init(&socket->unready);
		list_init(&socket->unread);
		list_init(&socket->early_reads);
		list_init(&socket->unsent);
		list_init(&socket->sent_segments);
		*link = &socket->entry;
	}
	(*link)->last_ns = self->now_ns;
	return (struct socket *)*link;
}

static void free_socket(struct correlator *self, struct table_entry **link, enum packet_status status)
{
	struct socket *socket = (struct socket *)*link;

	finish_list(self, &socket->unready, status);
	finish_list(self, &socket->unread, status);
	finish_list(self, &socket->early_reads, status);
	finish_list(self, &socket->unsent, status);
	finish_list(self, &socket->sent_segments, status);
	free_entry(link);
}

void close_socket(struct correlator *self, uint32_t socket_id)
{
	struct table_entry **link = find_link(self->sockets, socket_id);

	if (*link)
		free_socket(self, link, STATUS_SOCKET_CLOSED);
}

void free_idle_entries(struct correlator *self, uint64_t before_ns)
{
	for (uint32_t bucket = 0; bucket < 1 << BUCKET_BITS; bucket++) {
		for (struct table_entry **link = &self->sockets[bucket]; *link;)
			if ((*link)->last_ns < before_ns)
				free_socket(self, link, STATUS_EXPIRED);
			else
				link = &(*link)->next;
		for (struct table_entry **link = &self->tasks[bucket]; *link;) {
			struct task *task = (struct task *)*link;
			bool is_referenced = !list_is_empty(&task->call_packets);

			if (task->entry.last_ns < before_ns)
				for (uint32_t index = 0; index < self->cpu_limit; index++)
					is_referenced |= self->cpus[index] && self->cpus[index]->task == task;
			if (task->entry.last_ns < before_ns && !is_referenced)
				free_entry(link);
			else
				link = &(*link)->next;
		}
	}
}
