/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef LATPROBE_ALLOW_H
#define LATPROBE_ALLOW_H

#include <linux/pci.h>

#include "abi.h"

/* Both need the device lock, under which the bound driver cannot change. */

/* Fills in the registers of @pdev that may be read, with their names and count. */
int allow_describe(struct pci_dev *pdev, struct latprobe_description *description);

/* 0 only if @wanted is, in BAR, offset and width, one of those. */
int allow_check(struct pci_dev *pdev, const struct latprobe_register *wanted);

#endif
