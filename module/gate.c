// SPDX-License-Identifier: GPL-2.0-only
/*
 * Keeps reads away from a NIC that is being unbound, reset or suspended, where one can hang the
 * machine. No single lock does that:
 *
 * - the device lock excludes unbind, removal, system sleep, error recovery and PCI resets;
 * - the configuration lock keeps user space from turning decoding off;
 * - a runtime PM reference excludes suspend, and is never used to wake the device;
 * - RTNL excludes close, ethtool and most drivers' reset workers;
 * - the netdev instance lock (Linux 6.15) excludes the operations that take it instead of RTNL;
 * - most other workers drop the carrier first, so it is checked before every sample.
 *
 * The kernel takes these locks in more than one order. They are only ever tried here, and all are
 * let go before a retry. A reset by firmware, a surprise removal and r8169's reset worker (from
 * Linux 6.13) cannot be excluded. pci_reset_bus() fails while the device lock is held here.
 */

#include <linux/delay.h>
#include <linux/nsproxy.h>
#include <linux/pm_runtime.h>
#include <linux/rtnetlink.h>
#include <linux/sched/signal.h>

#ifdef HAVE_NETDEV_INSTANCE_LOCK
#include <net/netdev_lock.h>
#define trylock_instance(netdev)	netdev_trylock(netdev)
#define unlock_instance(netdev)		netdev_unlock(netdev)
#else
#define trylock_instance(netdev)	true
#define unlock_instance(netdev)		do { } while (0)
#endif

#include "gate.h"

#define PATIENCE	(5 * HZ)
#define RETRY_US	1000

static struct pci_dev *function_of(struct net_device *netdev)
{
	struct device *parent = netdev ? netdev->dev.parent : NULL;

	if (parent && parent->bus && !strcmp(parent->bus->name, "virtio"))
		parent = parent->parent;
	return parent && dev_is_pci(parent) ? to_pci_dev(parent) : NULL;
}

int gate_get(struct gate *gate, int ifindex)
{
	/* A reference to the netdev would stall its removal, so it is looked up at each entry. */
	gate->ifindex = ifindex;
	rcu_read_lock();
	gate->pdev = pci_dev_get(function_of(dev_get_by_index_rcu(current->nsproxy->net_ns,
								  ifindex)));
	rcu_read_unlock();
	return gate->pdev ? 0 : -ENODEV;
}

void gate_put(struct gate *gate)
{
	pci_dev_put(gate->pdev);
}

static int power_get_if_active(struct device *dev)
{
#ifdef HAVE_PM_IGNORE_USAGE_COUNT
	return pm_runtime_get_if_active(dev, true);
#else
	return pm_runtime_get_if_active(dev);
#endif
}

static int check_awake(struct pci_dev *pdev)
{
	return pdev->current_state == PCI_D0 && !pci_channel_offline(pdev) ? 0 : -EHOSTDOWN;
}

/* Asks the device itself: firmware or setpci can change these behind the kernel's back. */
static int check_answering(struct pci_dev *pdev)
{
	u16 command, power = 0;

	if (pci_read_config_word(pdev, PCI_COMMAND, &command) || command == U16_MAX)
		return -ENODEV;
	if (pdev->pm_cap)
		pci_read_config_word(pdev, pdev->pm_cap + PCI_PM_CTRL, &power);
	if (power & PCI_PM_CTRL_STATE_MASK)
		return -EHOSTDOWN;
	/* A virtual function's bit is wired to 0; its parent decodes for as long as it exists. */
	return pdev->is_virtfn || (command & PCI_COMMAND_MEMORY) ? 0 : -ENXIO;
}

static void release_device(struct gate *gate)
{
	if (gate->holds_power)
		pm_runtime_put(&gate->pdev->dev);
	pci_cfg_access_unlock(gate->pdev);
	device_unlock(&gate->pdev->dev);
}

static int hold_device(struct gate *gate)
{
	struct pci_dev *pdev = gate->pdev;
	int active, err;

	if (!device_trylock(&pdev->dev))
		return -EBUSY;
	if (!pci_cfg_access_trylock(pdev)) {
		device_unlock(&pdev->dev);
		return -EBUSY;
	}

	/* Negative where runtime PM is off, and so cannot suspend the device. */
	active = power_get_if_active(&pdev->dev);
	gate->holds_power = active > 0;
	if (!pdev->dev.driver)
		err = -ENODEV;
	else if (!active)
		err = -EHOSTDOWN;
	else
		err = check_awake(pdev) ?: check_answering(pdev);
	if (err)
		release_device(gate);
	return err;
}

static int hold_interface(struct gate *gate)
{
	int err;

	if (!rtnl_trylock())
		return -EBUSY;
	gate->netdev = __dev_get_by_index(current->nsproxy->net_ns, gate->ifindex);
	if (function_of(gate->netdev) != gate->pdev) {
		err = -ENODEV;
	} else if (!trylock_instance(gate->netdev)) {
		err = -EBUSY;
	} else {
		err = gate_check(gate);
		if (err)
			unlock_instance(gate->netdev);
	}
	if (err)
		rtnl_unlock();
	return err;
}

static int try_enter(struct gate *gate, u32 quiet_us)
{
	int err = hold_device(gate);

	if (err)
		return err;
	/* After the configuration reads, which wake the link; before RTNL, which is global. */
	if (quiet_us)
		usleep_range(quiet_us, quiet_us + quiet_us / 16);
	err = hold_interface(gate);
	if (err)
		release_device(gate);
	return err;
}

int gate_enter(struct gate *gate, u32 quiet_us)
{
	unsigned long deadline = jiffies + PATIENCE;
	int err;

	while (!signal_pending(current)) {
		err = try_enter(gate, quiet_us);
		if (err != -EBUSY || time_after(jiffies, deadline))
			return err;
		usleep_range(RETRY_US, 2 * RETRY_US);
	}
	return -EINTR;
}

void gate_leave(struct gate *gate)
{
	unlock_instance(gate->netdev);
	rtnl_unlock();
	release_device(gate);
}

int gate_check(const struct gate *gate)
{
	struct net_device *netdev = gate->netdev;

	if (!netif_running(netdev) || !netif_device_present(netdev) || !netif_carrier_ok(netdev))
		return -ENETDOWN;
	return check_awake(gate->pdev);
}
