// SPDX-License-Identifier: GPL-2.0-only
/* Timed reads, in short bursts inside the gate. The only code that reaches a NIC's registers. */

#include <linux/delay.h>
#include <linux/io.h>
#include <linux/ktime.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "allow.h"
#include "arch.h"
#include "sample.h"

#define BURST_SAMPLES	64
#define BURST_US	250
#define REST_US		100	/* between bursts, so that others get the locks */

#define PAGE_WORDS	(PAGE_SIZE / sizeof(u32))
#define RING_ORDER	1

struct mapping {
	resource_size_t physical;
	void __iomem *address;
	u32 width;
};

struct job {
	struct gate *gate;
	const struct latprobe_request *request;
	struct mapping mappings[2];
	/* A stand-in for the live ring: a descriptor on one page, naming a buffer on the next. */
	u32 *ring;
	u32 taken;
	struct latprobe_sample burst[BURST_SAMPLES];
};

/*
 * Maps a register the first time, and later checks that it has not moved: unmapping after each
 * burst would send TLB flushes to every CPU.
 */
static int map_register(struct pci_dev *pdev, const struct latprobe_register *wanted,
			struct mapping *mapping)
{
	struct resource *bar;
	int err;

	if (!mapping->address) {
		err = allow_check(pdev, wanted);
		if (err)
			return err;
	}
	bar = &pdev->resource[wanted->bar];
	if (!bar->parent || (bar->flags & (IORESOURCE_UNSET | IORESOURCE_DISABLED)))
		return -ENXIO;
	if (mapping->address)
		return mapping->physical == bar->start + wanted->offset ? 0 : -ENXIO;

	mapping->physical = bar->start + wanted->offset;
	mapping->width = wanted->width;
	mapping->address = ioremap(mapping->physical, wanted->width);
	return mapping->address ? 0 : -ENOMEM;
}

static int map_registers(struct job *job)
{
	const struct latprobe_request *request = job->request;
	int err = map_register(job->gate->pdev, &request->registers[0], &job->mappings[0]);

	if (err || request->pattern != LATPROBE_REPLAY)
		return err;
	return map_register(job->gate->pdev, &request->registers[1], &job->mappings[1]);
}

/* All ones is what the bus gives when nothing answers. */
static int check_answer(const struct mapping *mapping, u32 value)
{
	return value == U32_MAX >> (32 - 8 * mapping->width) ? -EIO : 0;
}

static int time_read(const struct mapping *mapping, u64 *ticks)
{
	u32 value;

	*ticks = arch_time_read(mapping->address, mapping->width, &value);
	return check_answer(mapping, value);
}

static int time_group(const struct mapping *mapping, u64 *ticks)
{
	u32 values[LATPROBE_GROUP_SIZE];
	int err = 0, i;

	*ticks = arch_time_group(mapping->address, mapping->width, values);
	for (i = 0; i < LATPROBE_GROUP_SIZE; i++)
		err = err ?: check_answer(mapping, values[i]);
	return err;
}

static void time_loads(const u32 *ring, u64 ticks[2])
{
	u32 buffer, payload;

	ticks[0] = arch_time_load(ring, &buffer);
	ticks[1] = arch_time_load(ring + buffer, &payload);
}

static void flush_ring(u32 *ring)
{
	/* Far lines of both pages fill the TLB, so that the loads time the cache miss alone. */
	READ_ONCE(ring[PAGE_WORDS / 2]);
	READ_ONCE(ring[PAGE_WORDS + PAGE_WORDS / 2]);
	arch_flush_line(ring);
	arch_flush_line(ring + PAGE_WORDS);
}

static int time_replay(struct job *job, struct latprobe_sample *sample)
{
	int err = time_read(&job->mappings[0], &sample->reads[0]) ?:
		  time_read(&job->mappings[1], &sample->reads[1]);

	if (err)
		return err;
	flush_ring(job->ring);
	time_loads(job->ring, sample->flushed_loads);
	time_loads(job->ring, sample->warm_loads);
	return 0;
}

static int time_pattern(struct job *job, struct latprobe_sample *sample)
{
	sample->bracket = arch_time_nothing();
	switch (job->request->pattern) {
	case LATPROBE_GROUP:
		return time_group(&job->mappings[0], &sample->reads[0]);
	case LATPROBE_REPLAY:
		return time_replay(job, sample);
	default:
		return time_read(&job->mappings[0], &sample->reads[0]);
	}
}

static int take_burst(struct job *job)
{
	const struct latprobe_request *request = job->request;
	u32 most = request->gap_us ? 1 : min_t(u32, request->count - request->done, BURST_SAMPLES);
	ktime_t deadline = ktime_add_us(ktime_get(), BURST_US);
	int err;

	job->taken = 0;
	do {
		local_irq_disable();
		err = gate_check(job->gate) ?: time_pattern(job, &job->burst[job->taken++]);
		local_irq_enable();
	} while (!err && job->taken < most && ktime_before(ktime_get(), deadline));
	return err;
}

static int take_bursts(struct job *job, struct latprobe_request *request)
{
	struct latprobe_sample __user *samples = u64_to_user_ptr(request->samples);
	int err;

	/* Mapping may read configuration space, so it must not come between a gap and its read. */
	err = gate_enter(job->gate, 0);
	if (err)
		return err;
	err = map_registers(job);
	gate_leave(job->gate);

	while (!err && request->done < request->count) {
		usleep_range(REST_US, 2 * REST_US);
		err = gate_enter(job->gate, request->gap_us);
		if (err)
			break;
		err = map_registers(job) ?: take_burst(job);
		gate_leave(job->gate);
		if (err)
			break;
		if (copy_to_user(samples + request->done, job->burst, job->taken * sizeof(*samples)))
			return -EFAULT;
		request->done += job->taken;
	}
	return err;
}

int sample_all(struct gate *gate, struct latprobe_request *request)
{
	struct job *job = kzalloc(sizeof(*job), GFP_KERNEL);
	int err = -ENOMEM;
	size_t i;

	if (!job)
		return err;
	job->gate = gate;
	job->request = request;
	job->ring = (u32 *)__get_free_pages(GFP_KERNEL | __GFP_ZERO, RING_ORDER);
	if (job->ring) {
		job->ring[0] = PAGE_WORDS;
		err = take_bursts(job, request);
	}

	for (i = 0; i < ARRAY_SIZE(job->mappings); i++)
		if (job->mappings[i].address)
			iounmap(job->mappings[i].address);
	free_pages((unsigned long)job->ring, RING_ORDER);
	kfree(job);
	return err;
}
