// SPDX-License-Identifier: GPL-2.0-only
/*
 * `metal`: a poll-mode driver for the Intel 82574, as a port.
 *
 * A frame costs no interrupt, no system call and no register read: the driver watches the done
 * bits that the NIC writes to memory, and writes one register to send.
 */
#include <linux/if_ether.h>
#include <linux/mii.h>
#include <stdlib.h>
#include <string.h>

#include "host/arch.h"
#include "host/clock.h"
#include "lab/bypass/e1000e_registers.h"
#include "lab/bypass/vfio.h"

#define RING 256
#define BUFFER 2048
#define REFILL_BATCH 32 /* buffers given back by one register write */
#define MS 1000000LL

struct dma_areas {
	struct rx_descriptor rx[RING];
	struct tx_descriptor tx[RING];
	uint8_t rx_buffers[RING][BUFFER];
	uint8_t tx_buffers[RING][BUFFER];
};

struct e1000e {
	struct port port;
	struct vfio vfio;
	struct dma_areas *dma;
	unsigned int rx_next, tx_next;
	bool lent; /* the caller has rx_next's buffer */
	bool spilled; /* this frame did not fit in one buffer */
	uint64_t missed;
};

static uint32_t get(struct e1000e *nic, unsigned int offset)
{
	return *(volatile uint32_t *)(nic->vfio.registers + offset);
}

static void put(struct e1000e *nic, unsigned int offset, uint32_t value)
{
	arch_dma_barrier();
	*(volatile uint32_t *)(nic->vfio.registers + offset) = value;
}

static void change(struct e1000e *nic, unsigned int offset, uint32_t clear, uint32_t set)
{
	put(nic, offset, (get(nic, offset) & ~clear) | set);
}

static bool is_done(const volatile uint8_t *status)
{
	bool done = *status & DESCRIPTOR_DONE;

	arch_dma_barrier();
	return done;
}

static void recycle(struct e1000e *nic)
{
	nic->dma->rx[nic->rx_next].status = 0;
	/* The tail is the one descriptor that the NIC must not use. */
	if (nic->rx_next % REFILL_BATCH == REFILL_BATCH - 1)
		put(nic, RX_RING + RING_TAIL, nic->rx_next);
	nic->rx_next = (nic->rx_next + 1) % RING;
}

static bool e1000e_receive(struct port *port, struct frame *frame)
{
	struct e1000e *nic = (struct e1000e *)port;
	struct rx_descriptor *descriptor;

	if (nic->lent)
		recycle(nic);
	descriptor = &nic->dma->rx[nic->rx_next];
	nic->lent = is_done(&descriptor->status);
	if (!nic->lent)
		return false;
	if (!(descriptor->status & RX_END_OF_PACKET)) {
		nic->spilled = true;
		return false;
	}
	frame->data = nic->dma->rx_buffers[nic->rx_next];
	frame->length = nic->spilled ? BUFFER : descriptor->length;
	frame->damaged = descriptor->errors & RX_FRAME_ERRORS;
	nic->spilled = false;
	return true;
}

static uint8_t *e1000e_claim(struct port *port)
{
	struct e1000e *nic = (struct e1000e *)port;

	/* One descriptor stays free, since a tail at the head means an empty ring. */
	if (!is_done(&nic->dma->tx[(nic->tx_next + 1) % RING].status))
		return nullptr;
	return nic->dma->tx_buffers[nic->tx_next];
}

static void e1000e_send(struct port *port, size_t length, int64_t *doorbell)
{
	struct e1000e *nic = (struct e1000e *)port;
	struct tx_descriptor *descriptor = &nic->dma->tx[nic->tx_next];

	descriptor->length = length;
	descriptor->command = TX_END_OF_PACKET | TX_INSERT_CRC | TX_REPORT_STATUS;
	descriptor->status = 0;
	nic->tx_next = (nic->tx_next + 1) % RING;
	/*
	 * Stamped as the write is issued. It is posted, so hardware gives a later stamp nothing to
	 * wait for, while an emulator would put the whole delivery of the frame before it.
	 */
	if (doorbell)
		*doorbell = now_ns();
	put(nic, TX_RING + RING_TAIL, nic->tx_next);
}

static uint64_t e1000e_missed(struct port *port)
{
	struct e1000e *nic = (struct e1000e *)port;

	return nic->missed += get(nic, MPC);
}

static void pause_ms(int count)
{
	wait_until(now_ns() + count * MS);
}

static bool becomes(struct e1000e *nic, unsigned int offset, uint32_t mask, uint32_t value)
{
	for (int tries = 0; tries < 200; tries++) {
		if ((get(nic, offset) & mask) == value)
			return true;
		pause_ms(1);
	}
	return false;
}

/* Firmware shares the PHY, and must be kept off it during a reset too. */
static bool lock_phy(struct e1000e *nic)
{
	change(nic, EXTCNF_CTRL, 0, EXTCNF_MDIO_SW_OWNERSHIP);
	return becomes(nic, EXTCNF_CTRL, EXTCNF_MDIO_SW_OWNERSHIP, EXTCNF_MDIO_SW_OWNERSHIP);
}

static void unlock_phy(struct e1000e *nic)
{
	change(nic, EXTCNF_CTRL, EXTCNF_MDIO_SW_OWNERSHIP, 0);
}

static void halt(struct e1000e *nic)
{
	put(nic, IMC, ~0U);
	put(nic, RCTL, 0);
	change(nic, TCTL, TCTL_EN, 0);
	get(nic, STATUS);
	pause_ms(10);
}

static int reset(struct e1000e *nic, struct failure *failure)
{
	if (get(nic, STATUS) == ~0U)
		return failed(failure, "read the NIC's registers", -ENODEV);
	/* A reset in the middle of a DMA can hang the link. Linux too goes on if these time out. */
	change(nic, CTRL, 0, CTRL_GIO_MASTER_DISABLE);
	becomes(nic, STATUS, STATUS_GIO_MASTER_ENABLE, 0);
	halt(nic);
	lock_phy(nic);
	change(nic, CTRL, 0, CTRL_RST);
	pause_ms(10);
	unlock_phy(nic);
	if (!becomes(nic, EECD, EECD_AUTO_RD, EECD_AUTO_RD))
		return failed(failure, "reset the NIC", -ETIMEDOUT);
	pause_ms(25); /* the PHY loads its settings after the MAC has */
	put(nic, IMC, ~0U);

	/* Reserved bits, set as Linux's e1000_initialize_hw_bits_82571() sets them for errata. */
	change(nic, TARC, 0xfU << 27, BIT(26));
	change(nic, CTRL, BIT(29) | CTRL_GIO_MASTER_DISABLE, 0);
	change(nic, CTRL_EXT, BIT(23), BIT(22));
	change(nic, GCR, 0, BIT(22) | BIT(27));
	change(nic, GCR2, 0, BIT(0));
	/* A done bit must not overtake its buffer. */
	change(nic, CTRL_EXT, 0, CTRL_EXT_RO_DIS | CTRL_EXT_DRV_LOAD);
	return 0;
}

/* The kernel's driver may have left the PHY powered down. */
static int start_link(struct e1000e *nic, struct failure *failure)
{
	bool written = false;

	change(nic, CTRL, CTRL_FRCSPD | CTRL_FRCDPX, CTRL_SLU);
	if (lock_phy(nic)) {
		put(nic, MDIC, MDIC_WRITE | MDIC_PHY_1 | MII_BMCR << 16 | BMCR_ANENABLE |
			       BMCR_ANRESTART | BMCR_FULLDPLX | BMCR_SPEED1000);
		written = becomes(nic, MDIC, MDIC_READY, MDIC_READY);
	}
	unlock_phy(nic);
	return written ? 0 : failed(failure, "reach the PHY", -ETIMEDOUT);
}

static uint64_t bus_address(struct e1000e *nic, const void *memory)
{
	return VFIO_BUS_ADDRESS + (memory - nic->vfio.memory);
}

static void place_ring(struct e1000e *nic, unsigned int ring, const void *descriptors)
{
	put(nic, ring + RING_BASE_LOW, bus_address(nic, descriptors));
	put(nic, ring + RING_BASE_HIGH, bus_address(nic, descriptors) >> 32);
	put(nic, ring + RING_LENGTH, sizeof(nic->dma->rx));
	put(nic, ring + RING_HEAD, 0);
	put(nic, ring + RING_TAIL, 0);
}

static void start_rings(struct e1000e *nic, const uint8_t *mac)
{
	struct dma_areas *dma = nic->dma = nic->vfio.memory;
	uint32_t address[2] = {};

	memcpy(address, mac, ETH_ALEN);
	put(nic, RAL, address[0]);
	put(nic, RAH, address[1] | RAH_AV);
	for (int i = 0; i < MTA_WORDS; i++)
		put(nic, MTA + 4 * i, 0);
	for (int i = 0; i < RING; i++) {
		dma->rx[i].address = bus_address(nic, dma->rx_buffers[i]);
		dma->tx[i].address = bus_address(nic, dma->tx_buffers[i]);
		dma->tx[i].status = DESCRIPTOR_DONE;
	}
	place_ring(nic, RX_RING, dma->rx);
	place_ring(nic, TX_RING, dma->tx);
	get(nic, MPC);
	put(nic, TXDCTL, TXDCTL_WRITE_BACK_EACH);
	put(nic, TCTL, TCTL_EN | TCTL_PSP | TCTL_COLLISIONS);
	put(nic, RFCTL, 0);
	/* Long and damaged frames come in too, so that the stack counts every drop. */
	put(nic, RCTL, RCTL_EN | RCTL_SBP | RCTL_LPE | RCTL_BAM | RCTL_SECRC);
	put(nic, RX_RING + RING_TAIL, RING - 1);
}

static void e1000e_close(struct port *port)
{
	struct e1000e *nic = (struct e1000e *)port;

	if (nic->dma) {
		halt(nic);
		change(nic, CTRL_EXT, CTRL_EXT_DRV_LOAD, 0);
	}
	vfio_close(&nic->vfio);
	free(nic);
}

int e1000e_has_link(struct port *port)
{
	return get((struct e1000e *)port, STATUS) & STATUS_LU;
}

/* Returns a port for port_close(), or nullptr. Its link takes some seconds more to come up. */
struct port *e1000e_open(const char *group_path, const char *bdf, const uint8_t *mac,
			 struct failure *failure)
{
	struct e1000e *nic = calloc(1, sizeof(*nic));

	if (!nic) {
		failed(failure, "allocate memory", -ENOMEM);
		return nullptr;
	}
	nic->port = (struct port){
		e1000e_receive, e1000e_claim, e1000e_send, e1000e_missed, e1000e_close
	};
	if (vfio_open(&nic->vfio, group_path, bdf, sizeof(struct dma_areas), failure) ||
	    reset(nic, failure) || start_link(nic, failure) ||
	    vfio_enable_dma(&nic->vfio, failure)) {
		e1000e_close(&nic->port);
		return nullptr;
	}
	start_rings(nic, mac);
	return &nic->port;
}
