// SPDX-License-Identifier: GPL-2.0-only
/* /dev/latprobe: times reads of a running NIC's registers, and logs packet events. */

#include <linux/capability.h>
#include <linux/fs.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/uaccess.h>

#include "abi.h"
#include "allow.h"
#include "capture.h"
#include "gate.h"
#include "sample.h"
#include "version.h"

static bool transient;
module_param(transient, bool, 0444);
MODULE_PARM_DESC(transient, "Loaded by the latprobe program, whose last run unloads it");

static u32 interrupt_mode(struct pci_dev *pdev)
{
	if (pdev->msix_enabled)
		return LATPROBE_MSIX;
	return pdev->msi_enabled ? LATPROBE_MSI : LATPROBE_INTX;
}

static int describe(struct latprobe_description __user *argument)
{
	struct latprobe_description description = {};
	struct gate gate;
	int err;

	if (get_user(description.ifindex, &argument->ifindex))
		return -EFAULT;
	err = gate_get(&gate, description.ifindex);
	if (err)
		return err;
	err = gate_enter(&gate, 0);
	if (!err) {
		err = allow_describe(gate.pdev, &description);
		description.interrupt_mode = interrupt_mode(gate.pdev);
		gate_leave(&gate);
	}
	gate_put(&gate);
	if (err)
		return err;
	return copy_to_user(argument, &description, sizeof(description)) ? -EFAULT : 0;
}

static int measure(struct latprobe_request __user *argument)
{
	struct latprobe_request request;
	struct gate gate;
	int err;

	if (copy_from_user(&request, argument, sizeof(request)))
		return -EFAULT;
	if (request.pattern > LATPROBE_REPLAY || request.gap_us > LATPROBE_MAX_GAP_US ||
	    request.reserved)
		return -EINVAL;
	err = gate_get(&gate, request.ifindex);
	if (err)
		return err;
	request.done = 0;
	err = sample_all(&gate, &request);
	gate_put(&gate);
	return put_user(request.done, &argument->done) ?: err;
}

static long latprobe_ioctl(struct file *file, unsigned int command, unsigned long argument)
{
	if (!capable(CAP_SYS_RAWIO))
		return -EPERM;

	switch (command) {
	case LATPROBE_DESCRIBE:
		return describe((void __user *)argument);
	case LATPROBE_MEASURE:
		return measure((void __user *)argument);
	case LATPROBE_CAPTURE:
		return capture_create(file, (void __user *)argument);
	case LATPROBE_ATTACH:
		return capture_attach(file, (void __user *)argument);
	default:
		return -ENOTTY;
	}
}

static int latprobe_open(struct inode *inode, struct file *file)
{
	file->private_data = NULL;	/* misc_open() set it; here it holds the capture */
	return nonseekable_open(inode, file);
}

static const struct file_operations latprobe_operations = {
	.owner = THIS_MODULE,
	.open = latprobe_open,
	.release = capture_release,
	.mmap = capture_mmap,
	.unlocked_ioctl = latprobe_ioctl,
};

static struct miscdevice latprobe_device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "latprobe",
	.fops = &latprobe_operations,
	.mode = 0600,
};
module_misc_device(latprobe_device);

MODULE_DESCRIPTION("Times reads of a running NIC's registers, and logs packet events");
MODULE_LICENSE("GPL");
MODULE_VERSION(LATPROBE_VERSION);
