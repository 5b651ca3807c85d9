// SPDX-License-Identifier: GPL-2.0-only
/*
 * Prints the median ns from a send to the end of its receive. It shares no code with latprobe.
 * Usage: untraced SENDER_NETNS ADDRESS COUNT [new], run in the receiver's namespace.
 * With `new`, each packet has its own socket, and so is a new flow.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <err.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static int compare_longs(const void *a, const void *b)
{
	return (*(long *)a > *(long *)b) - (*(long *)a < *(long *)b);
}

int main(int argc, char **argv)
{
	struct sockaddr_in to = { AF_INET, htons(9), { inet_addr(argv[2]) } };
	int count = atoi(argv[3]), sink = socket(AF_INET, SOCK_DGRAM, 0), source;
	long *ns = calloc(count, sizeof(*ns));
	char payload[128] = { 0 };

	if (bind(sink, (void *)&to, sizeof(to)) || setns(open(argv[1], O_RDONLY), CLONE_NEWNET))
		err(1, "set-up");
	source = socket(AF_INET, SOCK_DGRAM, 0);
	for (int i = 0; i < count; i++) {
		struct timespec start, end;

		if (argc > 4) {
			close(source);
			source = socket(AF_INET, SOCK_DGRAM, 0);
		}
		clock_gettime(CLOCK_MONOTONIC, &start);
		if (sendto(source, payload, sizeof(payload), 0, (void *)&to, sizeof(to)) < 0 ||
		    recv(sink, payload, sizeof(payload), 0) < 0)
			err(1, "packet %d", i);
		clock_gettime(CLOCK_MONOTONIC, &end);
		ns[i] = (end.tv_sec - start.tv_sec) * 1000000000 + end.tv_nsec - start.tv_nsec;
	}
	qsort(ns, count, sizeof(*ns), compare_longs);
	printf("%ld\n", ns[count / 2]);
	return 0;
}
