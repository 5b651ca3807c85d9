// SPDX-License-Identifier: GPL-2.0-only
#include <fcntl.h>
#include <linux/pci_regs.h>
#include <linux/vfio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "lab/bypass/vfio.h"

static int open_device(struct vfio *v, const char *group_path, const char *bdf,
		       struct failure *failure)
{
	v->container = open("/dev/vfio/vfio", O_RDWR | O_CLOEXEC);
	if (v->container < 0)
		return failed(failure, "open /dev/vfio/vfio", -errno);
	v->group = open(group_path, O_RDWR | O_CLOEXEC);
	if (v->group < 0)
		return failed(failure, "open the IOMMU group", -errno);
	if (ioctl(v->group, VFIO_GROUP_SET_CONTAINER, &v->container))
		return failed(failure, "have the IOMMU group to itself", -errno);
	if (ioctl(v->container, VFIO_SET_IOMMU, VFIO_TYPE1v2_IOMMU))
		return failed(failure, "use the IOMMU, which must also remap interrupts", -errno);
	v->device = ioctl(v->group, VFIO_GROUP_GET_DEVICE_FD, bdf);
	return v->device < 0 ? failed(failure, "open the device", -errno) : 0;
}

static int map_registers(struct vfio *v, struct failure *failure)
{
	struct vfio_region_info bar = { .argsz = sizeof(bar), .index = VFIO_PCI_BAR0_REGION_INDEX };
	void *mapped;

	if (ioctl(v->device, VFIO_DEVICE_GET_REGION_INFO, &bar))
		return failed(failure, "find the registers", -errno);
	mapped = mmap(nullptr, bar.size, PROT_READ | PROT_WRITE, MAP_SHARED, v->device, bar.offset);
	if (mapped == MAP_FAILED)
		return failed(failure, "map the registers", -errno);
	v->registers = mapped;
	v->registers_size = bar.size;
	return 0;
}

static int map_memory(struct vfio *v, size_t size, struct failure *failure)
{
	/* Shared, so that a fork cannot move the pages from under the device. */
	void *mapped = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
			    -1, 0);
	struct vfio_iommu_type1_dma_map map = {
		.argsz = sizeof(map),
		.flags = VFIO_DMA_MAP_FLAG_READ | VFIO_DMA_MAP_FLAG_WRITE,
		.vaddr = (uintptr_t)mapped,
		.iova = VFIO_BUS_ADDRESS,
		.size = size,
	};

	if (mapped == MAP_FAILED)
		return failed(failure, "allocate the DMA areas", -errno);
	v->memory = mapped;
	v->memory_size = size;
	if (ioctl(v->container, VFIO_IOMMU_MAP_DMA, &map))
		return failed(failure, "map the DMA areas", -errno);
	return 0;
}

int vfio_open(struct vfio *v, const char *group_path, const char *bdf, size_t memory_size,
	      struct failure *failure)
{
	*v = (struct vfio){ .container = -1, .group = -1, .device = -1 };
	return open_device(v, group_path, bdf, failure) ?: map_registers(v, failure) ?:
	       map_memory(v, memory_size, failure);
}

int vfio_enable_dma(struct vfio *v, struct failure *failure)
{
	struct vfio_region_info config = {
		.argsz = sizeof(config), .index = VFIO_PCI_CONFIG_REGION_INDEX
	};
	uint16_t command = PCI_COMMAND_MEMORY | PCI_COMMAND_MASTER | PCI_COMMAND_INTX_DISABLE;

	if (ioctl(v->device, VFIO_DEVICE_GET_REGION_INFO, &config) ||
	    pwrite(v->device, &command, sizeof(command), config.offset + PCI_COMMAND) < 0)
		return failed(failure, "enable DMA", -errno);
	return 0;
}

void vfio_close(struct vfio *v)
{
	if (v->registers)
		munmap(v->registers, v->registers_size);
	close(v->device);
	close(v->group);
	close(v->container);
	if (v->memory)
		munmap(v->memory, v->memory_size);
}
