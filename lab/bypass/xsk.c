// SPDX-License-Identifier: GPL-2.0-only
/*
 * AF_XDP as a port. It has a socket on every receive queue, so the NIC's steering stays as it is.
 * Its XDP program hangs on a link, which never replaces another program and dies with the process.
 */
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <linux/ethtool.h>
#include <linux/if_ether.h>
#include <linux/if_link.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>
#include <xdp/libxdp.h>
#include <xdp/xsk.h>

#include "host/clock.h"
#include "lab/bypass/port.h"
#include "lab/bypass/redirect.h"

#define RING 256
#define BUFFER 4096
/* In zero-copy mode the NIC drops longer frames. The 82599 rounds its buffers down to 1 KiB. */
#define MAX_ZERO_COPY_FRAME ((BUFFER - XDP_PACKET_HEADROOM) / 1024 * 1024)
#define FRAME_OVERHEAD (ETH_HLEN + 2 * 4 + ETH_FCS_LEN) /* with two VLAN tags */
#define AREA (2 * RING * BUFFER) /* a ring of buffers to receive in, then one to send from */
#define BUSY_QUEUE_NS NS_PER_S

struct queue {
	uint8_t *area;
	struct xsk_umem *umem;
	struct xsk_socket *socket;
	struct xsk_ring_prod fill, tx;
	struct xsk_ring_cons rx, completion;
	uint32_t sent, completed;
	int fd;
};

struct xsk_port {
	struct port port;
	struct bpf_object *object;
	int link;
	struct queue *active; /* had the last frame; it is polled most, and sends */
	const struct xdp_desc *lent;
	unsigned int count, turn;
	struct queue queues[MAX_QUEUES];
};

/* Mirrored in xdp.py. */
struct xsk_mode {
	bool native, zero_copy;
};

static void offer(struct queue *q, uint64_t address)
{
	uint32_t slot;

	/* The ring has a slot for every buffer, and as many again for those not yet given up. */
	if (xsk_ring_prod__reserve(&q->fill, 1, &slot)) {
		*xsk_ring_prod__fill_addr(&q->fill, slot) = address;
		xsk_ring_prod__submit(&q->fill, 1);
	}
}

static void kick(struct queue *q)
{
	if (xsk_ring_prod__needs_wakeup(&q->tx))
		sendto(q->fd, nullptr, 0, MSG_DONTWAIT, nullptr, 0);
}

static bool take(struct xsk_port *x, struct queue *q, struct frame *frame)
{
	uint32_t slot;

	if (!xsk_ring_cons__peek(&q->rx, 1, &slot)) {
		if (xsk_ring_prod__needs_wakeup(&q->fill))
			recv(q->fd, nullptr, 0, MSG_DONTWAIT);
		/* A busy driver leaves a frame on the ring, and nothing else would retry it. */
		if (__atomic_load_n(q->tx.consumer, __ATOMIC_RELAXED) != q->sent)
			kick(q);
		return false;
	}
	x->active = q;
	x->lent = xsk_ring_cons__rx_desc(&q->rx, slot);
	*frame = (struct frame){ .data = q->area + x->lent->addr, .length = x->lent->len };
	return true;
}

static bool xsk_receive(struct port *port, struct frame *frame)
{
	struct xsk_port *x = (struct xsk_port *)port;

	if (x->lent) {
		offer(x->active, x->lent->addr / BUFFER * BUFFER);
		xsk_ring_cons__release(&x->active->rx, 1);
		x->lent = nullptr;
	}
	if (x->count > 1 && take(x, &x->queues[x->turn++ % x->count], frame))
		return true;
	return take(x, x->active, frame);
}

static uint64_t next_tx_buffer(const struct queue *q)
{
	return (RING + q->sent % RING) * BUFFER;
}

static uint8_t *xsk_claim(struct port *port)
{
	struct queue *q = ((struct xsk_port *)port)->active;
	uint32_t slot, done = xsk_ring_cons__peek(&q->completion, RING, &slot);

	xsk_ring_cons__release(&q->completion, done);
	q->completed += done;
	if (q->sent - q->completed == RING || !xsk_prod_nb_free(&q->tx, 1))
		return nullptr;
	return q->area + next_tx_buffer(q);
}

static void xsk_send(struct port *port, size_t length, int64_t *doorbell)
{
	struct queue *q = ((struct xsk_port *)port)->active;
	uint32_t slot = 0;

	xsk_ring_prod__reserve(&q->tx, 1, &slot);
	*xsk_ring_prod__tx_desc(&q->tx, slot) = (struct xdp_desc){ next_tx_buffer(q), length, 0 };
	xsk_ring_prod__submit(&q->tx, 1);
	q->sent++;
	kick(q);
	if (doorbell)
		*doorbell = now_ns();
}

static uint64_t xsk_missed(struct port *port)
{
	struct xsk_port *x = (struct xsk_port *)port;
	uint64_t missed = 0;

	for (unsigned int i = 0; i < x->count; i++) {
		struct xdp_statistics statistics = {};
		socklen_t size = sizeof(statistics);

		getsockopt(x->queues[i].fd, SOL_XDP, XDP_STATISTICS, &statistics, &size);
		missed += statistics.rx_dropped + statistics.rx_ring_full;
	}
	return missed;
}

static void close_queue(struct queue *q)
{
	xsk_socket__delete(q->socket);
	xsk_umem__delete(q->umem);
	if (q->area)
		munmap(q->area, AREA);
	*q = (struct queue){};
}

static void xsk_close(struct port *port)
{
	struct xsk_port *x = (struct xsk_port *)port;

	if (x->link >= 0)
		close(x->link);
	for (unsigned int i = 0; i < x->count; i++)
		close_queue(&x->queues[i]);
	bpf_object__close(x->object);
	free(x);
}

static unsigned int count_queues(const char *name)
{
	struct ethtool_channels channels = { .cmd = ETHTOOL_GCHANNELS };
	struct ifreq request = { .ifr_data = (void *)&channels };
	int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	strncpy(request.ifr_name, name, IFNAMSIZ - 1);
	ioctl(fd, SIOCETHTOOL, &request); /* a driver that cannot tell has one queue */
	close(fd);
	return channels.rx_count + channels.combined_count ?: 1;
}

static int open_queue(struct queue *q, const char *name, unsigned int index, bool try_zero_copy,
		      struct failure *failure)
{
	const struct xsk_umem_config memory = { 2 * RING, RING, BUFFER, 0, 0 };
	/* Told neither to copy nor not to, the kernel tries zero-copy first. */
	const struct xsk_socket_config rings = {
		.rx_size = RING,
		.tx_size = RING,
		.libxdp_flags = XSK_LIBXDP_FLAGS__INHIBIT_PROG_LOAD,
		.bind_flags = XDP_USE_NEED_WAKEUP | (try_zero_copy ? 0 : XDP_COPY),
	};
	void *area = mmap(nullptr, AREA, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	int error;

	if (area == MAP_FAILED)
		return failed(failure, "allocate buffers", -errno);
	q->area = area;
	error = xsk_umem__create(&q->umem, area, AREA, &q->fill, &q->completion, &memory);
	if (error)
		return failed(failure, "lock the buffers in memory", error);
	for (uint64_t i = 0; i < RING; i++)
		offer(q, i * BUFFER);
	error = xsk_socket__create(&q->socket, name, index, q->umem, &q->rx, &q->tx, &rings);
	if (error)
		return failed(failure, "bind a socket to a queue", error);
	q->fd = xsk_socket__fd(q->socket);
	return 0;
}

static int attach(struct xsk_port *x, const char *name, const char *path,
		  const struct claim *claim, struct xsk_mode *mode, struct failure *failure)
{
	LIBBPF_OPTS(bpf_link_create_opts, native, .flags = XDP_FLAGS_DRV_MODE);
	LIBBPF_OPTS(bpf_link_create_opts, generic, .flags = XDP_FLAGS_SKB_MODE);
	int error, program, index = if_nametoindex(name);

	x->object = bpf_object__open(path);
	if (!x->object)
		return failed(failure, "open the XDP program", -errno);
	error = bpf_map__set_initial_value(bpf_object__find_map_by_name(x->object, ".rodata"),
					   claim, sizeof(*claim)) ?: bpf_object__load(x->object);
	if (error)
		return failed(failure, "load the XDP program", error);
	program = bpf_program__fd(bpf_object__next_program(x->object, nullptr));
	x->link = bpf_link_create(program, index, BPF_XDP, &native);
	mode->native = x->link >= 0;
	if (!mode->native)
		x->link = bpf_link_create(program, index, BPF_XDP, &generic);
	return x->link < 0 ? failed(failure, "attach the XDP program", x->link) : 0;
}

static int open_queues(struct xsk_port *x, const char *name, int shared_mtu,
		       struct xsk_mode *mode, struct failure *failure)
{
	bool try_zero_copy = mode->native && shared_mtu + FRAME_OVERHEAD <= MAX_ZERO_COPY_FRAME;
	int error, sockets = bpf_object__find_map_fd_by_name(x->object, "sockets");
	unsigned int count = count_queues(name);
	int64_t deadline = now_ns() + BUSY_QUEUE_NS;
	struct xdp_options options = {};
	socklen_t size = sizeof(options);

	if (count > MAX_QUEUES)
		return failed(failure, "serve so many queues", -E2BIG);
	x->count = count;
	for (unsigned int i = 0; i < count; i++) {
		struct queue *q = &x->queues[i];

		/* The kernel frees a closed socket's queue a little later. */
		while ((error = open_queue(q, name, i, try_zero_copy, failure)) == -EBUSY &&
		       now_ns() < deadline) {
			close_queue(q);
			wait_until(now_ns() + BUSY_QUEUE_NS / 20);
		}
		if (error)
			return error;
		error = xsk_socket__update_xskmap(q->socket, sockets);
		if (error)
			return failed(failure, "register a socket", error);
	}
	x->active = x->queues;
	getsockopt(x->active->fd, SOL_XDP, XDP_OPTIONS, &options, &size);
	mode->zero_copy = options.flags & XDP_OPTIONS_ZEROCOPY;
	return 0;
}

/*
 * `path` is the built redirect.bpf.c. `shared_mtu` is the interface's MTU if the kernel also
 * receives on it, else 0. Returns a port for port_close(), or nullptr.
 */
struct port *xsk_open(const char *name, const char *path, const struct claim *claim,
		      int shared_mtu, struct xsk_mode *mode, struct failure *failure)
{
	struct xsk_port *x = calloc(1, sizeof(*x));

	if (!x) {
		failed(failure, "allocate memory", -ENOMEM);
		return nullptr;
	}
	if (!getenv("LATPROBE_DEBUG")) {
		libbpf_set_print(nullptr);
		libxdp_set_print(nullptr);
	}
	x->port = (struct port){ xsk_receive, xsk_claim, xsk_send, xsk_missed, xsk_close };
	x->link = -1;
	if (attach(x, name, path, claim, mode, failure) ||
	    open_queues(x, name, shared_mtu, mode, failure)) {
		xsk_close(&x->port);
		return nullptr;
	}
	return &x->port;
}
