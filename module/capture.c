// SPDX-License-Identifier: GPL-2.0-only
/*
 * Creates a capture, attaches its probes, and maps its rings.
 *
 * The open file pins the module and the mapping pins the file, so rmmod fails while a probe is
 * attached, and release() detaches them all however the process ends. Every possible CPU has a
 * ring, so hotplug needs no callback. No hook is in a driver, and no probe keeps a reference.
 */

#include <linux/filter.h>
#include <linux/kprobes.h>
#include <linux/mm.h>
#include <linux/slab.h>
#include <linux/tracepoint.h>
#include <linux/vmalloc.h>

#include "arch.h"
#include "capture.h"
#include "probes.h"

#define STATE_BYTES	PAGE_ALIGN(sizeof(struct capture_state))
#define MAX_RING_BYTES	(512UL << 20)	/* of all CPUs together */
#define MAX_RING_SHIFT	(LAP_SHIFT + 7)

#if defined(CONFIG_DYNAMIC_FTRACE_WITH_ARGS) && defined(CONFIG_KPROBES)

/* A disabled kprobe is the exported way to look up a function. It patches no code. */
static void find_functions(struct capture *capture)
{
	struct kprobe *lookups = kcalloc(TRACE_POINT_COUNT, sizeof(*lookups), GFP_KERNEL);
	struct kprobe **registered = kcalloc(TRACE_POINT_COUNT, sizeof(*registered), GFP_KERNEL);
	int index, count = 0;

	BUILD_BUG_ON(TRACE_POINT_COUNT >= FUNCTION_SLOT_COUNT);
	for (index = 0; lookups && registered && index < TRACE_POINT_COUNT; index++) {
		const struct probe_definition *definition = &probe_definitions[index];
		struct kprobe *lookup = &lookups[index];

		lookup->symbol_name = definition->hook;
		lookup->flags = KPROBE_FLAG_DISABLED;
		if (!definition->function_handler || register_kprobe(lookup))
			continue;
		registered[count++] = lookup;
		if (!kprobe_ftrace(lookup))
			continue;
		capture->hooks[index] = (unsigned long)lookup->addr;
		*find_function_slot(capture, capture->hooks[index]) =
			(struct function_slot){ capture->hooks[index], definition->function_handler };
	}
	unregister_kprobes(registered, count);
	kfree(registered);
	kfree(lookups);
}

/* One ftrace_ops for all: changing its filter waits for no grace period, unlike unregistering. */
static int attach_functions(struct capture *capture, const u8 *is_requested)
{
	unsigned long *addresses = kcalloc(TRACE_POINT_COUNT, sizeof(*addresses), GFP_KERNEL);
	int index, count = 0, err = 0;
	bool is_changed = false;

	if (!addresses)
		return -ENOMEM;
	for (index = 0; index < TRACE_POINT_COUNT; index++) {
		if (!probe_definitions[index].function_handler)
			continue;
		is_changed |= capture->is_attached[index] != !!is_requested[index];
		if (is_requested[index])
			addresses[count++] = capture->hooks[index];
	}
	/* An empty filter would mean every function. */
	if (!count && capture->is_ftrace_registered) {
		err = unregister_ftrace_function(&capture->ftrace_ops);
		capture->is_ftrace_registered = false;
	} else if (count && is_changed) {
		err = ftrace_set_filter_ips(&capture->ftrace_ops, addresses, count, 0, 1);
		if (!err && !capture->is_ftrace_registered) {
			err = register_ftrace_function(&capture->ftrace_ops);
			capture->is_ftrace_registered = !err;
		}
	}
	for (index = 0; !err && index < TRACE_POINT_COUNT; index++)
		if (probe_definitions[index].function_handler)
			capture->is_attached[index] = is_requested[index];
	kfree(addresses);
	return err;
}

static void release_functions(struct capture *capture)
{
	if (capture->is_ftrace_registered)
		unregister_ftrace_function(&capture->ftrace_ops);
	ftrace_free_filter(&capture->ftrace_ops);
}

#else

static void find_functions(struct capture *capture) {}
static int attach_functions(struct capture *capture, const u8 *is_requested) { return 0; }
static void release_functions(struct capture *capture) {}

#endif

static void match_tracepoint(struct tracepoint *tracepoint, void *data)
{
	struct capture *capture = data;
	int index;

	for (index = 0; index < TRACE_POINT_COUNT; index++)
		if (probe_definitions[index].tracepoint_handler &&
		    !strcmp(probe_definitions[index].hook, tracepoint->name))
			capture->hooks[index] = (unsigned long)tracepoint;
}

static int attach_tracepoint(struct capture *capture, int index, bool is_requested)
{
	struct tracepoint *tracepoint = (struct tracepoint *)capture->hooks[index];
	void *handler = probe_definitions[index].tracepoint_handler;
	int err;

	if (!handler || capture->is_attached[index] == is_requested)
		return 0;
	err = is_requested ? tracepoint_probe_register(tracepoint, handler, capture) :
			     tracepoint_probe_unregister(tracepoint, handler, capture);
	if (!err)
		capture->is_attached[index] = is_requested;
	return err;
}

static void free_capture(struct capture *capture)
{
	if (capture->filter)
		bpf_prog_destroy(capture->filter);
	vfree(capture->state);
	kfree(capture);
}

static int create_filter(struct capture *capture, const struct latprobe_capture *request)
{
	struct sock_fprog_kern program = { .len = request->filter_length };
	int index, err = 0;

	if (request->filter_length > BPF_MAXINSNS)
		return -EINVAL;
	program.filter = memdup_user(u64_to_user_ptr(request->filter), bpf_classic_proglen((&program)));
	if (IS_ERR(program.filter))
		return PTR_ERR(program.filter);
	/* Ancillary loads would follow pointers that the hooks do not guarantee. */
	for (index = 0; index < program.len; index++)
		if (BPF_CLASS(program.filter[index].code) == BPF_LD &&
		    BPF_MODE(program.filter[index].code) == BPF_ABS && (s32)program.filter[index].k < 0)
			err = -EINVAL;
	err = err ?: bpf_prog_create(&capture->filter, &program);
	kfree(program.filter);
	return err;
}

static struct capture *get_capture(struct file *file)
{
	return smp_load_acquire(&file->private_data);
}

int capture_create(struct file *file, struct latprobe_capture __user *argument)
{
	struct latprobe_capture request;
	struct capture *capture;
	unsigned long ring_bytes;
	int index, err;

	BUILD_BUG_ON(TRACE_POINT_COUNT > LATPROBE_MAX_PROBES);
	/* Control-flow integrity would reject the probes' generic prototype. */
	if (IS_ENABLED(CONFIG_CFI_CLANG) || IS_ENABLED(CONFIG_CFI) || nr_cpu_ids > MAX_CPUS ||
	    !arch_has_stable_counter())
		return -EOPNOTSUPP;
	if (copy_from_user(&request, argument, sizeof(request)))
		return -EFAULT;
	if (request.constants.ring_shift < LAP_SHIFT || request.constants.ring_shift > MAX_RING_SHIFT)
		return -EINVAL;
	ring_bytes = (sizeof(struct event) << request.constants.ring_shift) * nr_cpu_ids;
	if (ring_bytes > MAX_RING_BYTES)
		return -EINVAL;

	capture = kzalloc(sizeof(*capture), GFP_KERNEL);
	if (!capture)
		return -ENOMEM;
	mutex_init(&capture->lock);
	capture->constants = request.constants;
	capture->constants.ring_mask = (1U << request.constants.ring_shift) - 1;
	capture->state = vmalloc_user(STATE_BYTES + ring_bytes);
	err = capture->state ? 0 : -ENOMEM;
	if (!err && request.constants.has_filter)
		err = create_filter(capture, &request);
	if (err)
		goto free;
	capture->rings = (void *)capture->state + STATE_BYTES;
	capture->ftrace_ops.func = dispatch_function;
	for_each_kernel_tracepoint(match_tracepoint, capture);
	if (request.uses_functions)
		find_functions(capture);

	for (index = 0; index < TRACE_POINT_COUNT; index++)
		request.available.members[index] = !!capture->hooks[index];
	request.rings_offset = STATE_BYTES;
	request.cpu_count = nr_cpu_ids;
	request.own_pid = task_tgid_nr(current);
	err = copy_to_user(argument, &request, sizeof(request)) ? -EFAULT : 0;
	if (!err && cmpxchg(&file->private_data, NULL, capture))
		err = -EBUSY;
	if (!err)
		return 0;
free:
	free_capture(capture);
	return err;
}

int capture_attach(struct file *file, struct latprobe_probe_set __user *argument)
{
	struct capture *capture = get_capture(file);
	struct latprobe_probe_set requested;
	int index, err = 0;

	if (!capture)
		return -EINVAL;
	if (copy_from_user(&requested, argument, sizeof(requested)))
		return -EFAULT;
	for (index = 0; index < TRACE_POINT_COUNT; index++)
		if (requested.members[index] && !capture->hooks[index])
			return -ENOENT;
	mutex_lock(&capture->lock);
	for (index = 0; !err && index < TRACE_POINT_COUNT; index++)
		err = attach_tracepoint(capture, index, requested.members[index]);
	err = err ?: attach_functions(capture, requested.members);
	mutex_unlock(&capture->lock);
	return err;
}

int capture_mmap(struct file *file, struct vm_area_struct *area)
{
	struct capture *capture = get_capture(file);

	return capture ? remap_vmalloc_range(area, capture->state, area->vm_pgoff) : -EINVAL;
}

int capture_release(struct inode *inode, struct file *file)
{
	struct capture *capture = get_capture(file);
	int index;

	if (!capture)
		return 0;
	for (index = 0; index < TRACE_POINT_COUNT; index++)
		attach_tracepoint(capture, index, false);
	release_functions(capture);
	tracepoint_synchronize_unregister();
	free_capture(capture);
	return 0;
}
