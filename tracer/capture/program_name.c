// SPDX-License-Identifier: GPL-2.0-only
/* The full name of a loaded BPF program's entry function, which fentry needs to attach to it. */
#include <stdio.h>

#include <bpf/bpf.h>
#include <bpf/btf.h>

/* Returns -1 if the program was loaded without BTF. */
int program_function(int fd, char *name, int size)
{
	struct bpf_func_info entry = {};
	struct bpf_prog_info info = {
		.nr_func_info = 1,
		.func_info_rec_size = sizeof(entry),
		.func_info = (unsigned long)&entry,
	};
	__u32 length = sizeof(info);
	struct btf *btf;

	if (bpf_obj_get_info_by_fd(fd, &info, &length) || !info.btf_id || !entry.type_id)
		return -1;
	btf = btf__load_from_kernel_by_id(info.btf_id);
	if (!btf)
		return -1;
	snprintf(name, size, "%s",
		 btf__name_by_offset(btf, btf__type_by_id(btf, entry.type_id)->name_off));
	btf__free(btf);
	return 0;
}
