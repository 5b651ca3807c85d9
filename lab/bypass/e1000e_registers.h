/* SPDX-License-Identifier: GPL-2.0-only */
/* What the driver uses of the Intel 82574, under Intel's names. */
#ifndef LATPROBE_LAB_BYPASS_E1000E_REGISTERS_H
#define LATPROBE_LAB_BYPASS_E1000E_REGISTERS_H

#include <stdint.h>

#define BIT(n) (1U << (n))

#define CTRL 0x0000
#define  CTRL_GIO_MASTER_DISABLE BIT(2)
#define  CTRL_SLU BIT(6)
#define  CTRL_FRCSPD BIT(11)
#define  CTRL_FRCDPX BIT(12)
#define  CTRL_RST BIT(26)
#define STATUS 0x0008
#define  STATUS_LU BIT(1)
#define  STATUS_GIO_MASTER_ENABLE BIT(19)
#define EECD 0x0010
#define  EECD_AUTO_RD BIT(9)
#define CTRL_EXT 0x0018
#define  CTRL_EXT_RO_DIS BIT(17)
#define  CTRL_EXT_DRV_LOAD BIT(28)
#define MDIC 0x0020
#define  MDIC_PHY_1 BIT(21)
#define  MDIC_WRITE BIT(26)
#define  MDIC_READY BIT(28)
#define IMC 0x00d8
#define RCTL 0x0100 /* with these bits alone: 2,048-byte buffers */
#define  RCTL_EN BIT(1)
#define  RCTL_SBP BIT(2)
#define  RCTL_LPE BIT(5)
#define  RCTL_BAM BIT(15)
#define  RCTL_SECRC BIT(26)
#define TCTL 0x0400
#define  TCTL_EN BIT(1)
#define  TCTL_PSP BIT(3)
#define  TCTL_COLLISIONS (15 << 4 | 63 << 12) /* the threshold and the distance */
#define EXTCNF_CTRL 0x0f00
#define  EXTCNF_MDIO_SW_OWNERSHIP BIT(5)
#define RX_RING 0x2800
#define TX_RING 0x3800
#define  RING_BASE_LOW 0x00
#define  RING_BASE_HIGH 0x04
#define  RING_LENGTH 0x08
#define  RING_HEAD 0x10
#define  RING_TAIL 0x18
#define TXDCTL 0x3828
#define  TXDCTL_WRITE_BACK_EACH (BIT(24) | BIT(22) | BIT(16))
#define TARC 0x3840
#define MPC 0x4010 /* a read clears it */
#define RFCTL 0x5008
#define MTA 0x5200
#define  MTA_WORDS 128
#define RAL 0x5400
#define RAH 0x5404
#define  RAH_AV BIT(31)
#define GCR 0x5b00
#define GCR2 0x5b64

/* The legacy layouts, in which a write-back leaves the buffer's address alone. */
struct rx_descriptor {
	uint64_t address;
	uint16_t length, checksum;
	uint8_t status, errors;
	uint16_t vlan;
};

struct tx_descriptor {
	uint64_t address;
	uint16_t length;
	uint8_t checksum_offset, command, status, checksum_start;
	uint16_t vlan;
};

#define DESCRIPTOR_DONE BIT(0)
#define RX_END_OF_PACKET BIT(1)
#define RX_FRAME_ERRORS 0x97 /* CRC, symbol, sequence, carrier extension and data */
#define TX_END_OF_PACKET BIT(0)
#define TX_INSERT_CRC BIT(1)
#define TX_REPORT_STATUS BIT(3)

#endif
