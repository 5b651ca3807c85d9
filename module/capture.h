/* SPDX-License-Identifier: GPL-2.0-only */
/* Packet probes. A capture belongs to one open file, and ends when that is released. */
#ifndef LATPROBE_CAPTURE_H
#define LATPROBE_CAPTURE_H

#include <linux/fs.h>

#include "abi.h"

int capture_create(struct file *file, struct latprobe_capture __user *argument);
int capture_attach(struct file *file, struct latprobe_probe_set __user *argument);
int capture_mmap(struct file *file, struct vm_area_struct *area);
int capture_release(struct inode *inode, struct file *file);

#endif
