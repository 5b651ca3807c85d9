// SPDX-License-Identifier: GPL-2.0-only
/* The allow-list: which registers of which device may be read. */

#include <linux/string.h>
#include <linux/virtio_pci.h>

#include "allow.h"

#define MAX_IDS 8

enum { BASE_FIRST_MEMORY_BAR = -1, BASE_VIRTIO_COMMON = -2 };

struct family {
	const char *driver;
	u16 vendor;
	u16 devices[MAX_IDS];
	u16 refused_devices[MAX_IDS];
	u16 bar0_devices[MAX_IDS];
	bool virtual_function;
	bool express_only;
	int base;
	struct {
		const char *name;
		u32 offset;
		u32 width;
	} registers[LATPROBE_MAX_REGISTERS];
};

/* The part of a BAR that a family's offsets count from. */
struct window {
	u32 bar;
	u32 start;
	u64 length;
};

static const struct family families[] = {
#include "families.inc"
};

static bool listed(const u16 ids[MAX_IDS], u16 id)
{
	int i;

	for (i = 0; i < MAX_IDS && ids[i]; i++)
		if (ids[i] == id)
			return true;
	return false;
}

static bool belongs(struct pci_dev *pdev, const struct family *family)
{
	return !strcmp(pdev->dev.driver->name, family->driver) &&
	       pdev->vendor == family->vendor &&
	       (!family->devices[0] || listed(family->devices, pdev->device)) &&
	       !listed(family->refused_devices, pdev->device) &&
	       (!pdev->is_virtfn || family->virtual_function) &&
	       (!family->express_only || pci_is_pcie(pdev));
}

static bool is_memory_bar(struct pci_dev *pdev, u32 bar)
{
	return bar < PCI_STD_NUM_BARS && (pci_resource_flags(pdev, bar) & IORESOURCE_MEM);
}

static int find_virtio_common(struct pci_dev *pdev, struct window *window)
{
	int left = 48; /* as many capabilities as fit, should the list be a loop */
	u32 length;
	u8 type, bar;
	int at;

	for (at = pci_find_capability(pdev, PCI_CAP_ID_VNDR); at && left--;
	     at = pci_find_next_capability(pdev, at, PCI_CAP_ID_VNDR)) {
		if (pci_read_config_byte(pdev, at + VIRTIO_PCI_CAP_CFG_TYPE, &type) ||
		    pci_read_config_byte(pdev, at + VIRTIO_PCI_CAP_BAR, &bar) ||
		    pci_read_config_dword(pdev, at + VIRTIO_PCI_CAP_OFFSET, &window->start) ||
		    pci_read_config_dword(pdev, at + VIRTIO_PCI_CAP_LENGTH, &length))
			return -ENXIO;
		if (type == VIRTIO_PCI_CAP_COMMON_CFG && is_memory_bar(pdev, bar)) {
			window->bar = bar;
			window->length = length;
			return 0;
		}
	}
	return -EOPNOTSUPP; /* a legacy device, which has ports only */
}

static int find_window(struct pci_dev *pdev, const struct family *family, struct window *window)
{
	if (family->base == BASE_VIRTIO_COMMON)
		return find_virtio_common(pdev, window);

	if (family->base == BASE_FIRST_MEMORY_BAR)
		window->bar = ffs(pci_select_bars(pdev, IORESOURCE_MEM)) - 1;
	else if (listed(family->bar0_devices, pdev->device))
		window->bar = 0;
	else
		window->bar = family->base;
	if (!is_memory_bar(pdev, window->bar))
		return -EOPNOTSUPP;
	window->start = 0;
	window->length = pci_resource_len(pdev, window->bar);
	return 0;
}

static int describe_family(struct pci_dev *pdev, const struct family *family,
			   struct latprobe_description *description)
{
	struct window window;
	int err, i;

	err = find_window(pdev, family, &window);
	if (err)
		return err;

	for (i = 0; i < LATPROBE_MAX_REGISTERS && family->registers[i].name; i++) {
		u64 offset = (u64)window.start + family->registers[i].offset;
		u32 width = family->registers[i].width;

		if (offset > U32_MAX || !IS_ALIGNED(offset, width) ||
		    offset + width > window.start + window.length ||
		    offset + width > pci_resource_len(pdev, window.bar))
			return -ENXIO;
		description->registers[i] = (struct latprobe_register){ window.bar, offset, width };
		strscpy(description->names[i], family->registers[i].name, LATPROBE_NAME_SIZE);
	}
	description->count = i;
	return 0;
}

int allow_describe(struct pci_dev *pdev, struct latprobe_description *description)
{
	size_t i;

	for (i = 0; i < ARRAY_SIZE(families); i++)
		if (belongs(pdev, &families[i]))
			return describe_family(pdev, &families[i], description);
	return -EOPNOTSUPP;
}

int allow_check(struct pci_dev *pdev, const struct latprobe_register *wanted)
{
	struct latprobe_description allowed;
	int err;
	u32 i;

	err = allow_describe(pdev, &allowed);
	if (err)
		return err;
	for (i = 0; i < allowed.count; i++)
		if (!memcmp(&allowed.registers[i], wanted, sizeof(*wanted)))
			return 0;
	return -EACCES;
}
