"""A NIC's time-stamping settings, through a socket of its namespace.

A guardian runs this file to put them back, so it imports only the standard library.
"""

import ctypes
import errno
import fcntl
import socket
import struct
import sys
from typing import NamedTuple

TX_OFF = 0
FILTER_NONE, FILTER_ALL, FILTER_SOME = 0, 1, 2

_SIOCGIFNAME, _SIOCETHTOOL, _SIOCSHWTSTAMP, _SIOCGHWTSTAMP = 0x8910, 0x8946, 0x89B0, 0x89B1
_ETHTOOL_GET_TS_INFO = 0x41
_RX_HARDWARE = 1 << 2


class Settings(NamedTuple):
    flags: int
    tx_type: int
    rx_filter: int


class Offer(NamedTuple):
    stamps_received: bool
    stamps_all: bool
    clock: int  # N of /dev/ptpN, or -1


def _ask(handle: socket.socket, index: int, request: int, words: list[int]) -> list[int]:
    name = fcntl.ioctl(handle, _SIOCGIFNAME, struct.pack("16xi20x", index))[:16]
    data = (ctypes.c_int * len(words))(*words)
    fcntl.ioctl(handle, request, struct.pack("16sP16x", name, ctypes.addressof(data)))
    return list(data)


def offer(handle: socket.socket, index: int) -> Offer:
    info = _ask(handle, index, _SIOCETHTOOL, [_ETHTOOL_GET_TS_INFO] + [0] * 10)
    return Offer(bool(info[1] & _RX_HARDWARE), bool(info[7] & 1 << FILTER_ALL), info[2])


def current(handle: socket.socket, index: int) -> Settings:
    return Settings(*_ask(handle, index, _SIOCGHWTSTAMP, [0, 0, 0]))


def stamp_all(handle: socket.socket, index: int, flags: int) -> None:
    _ask(handle, index, _SIOCSHWTSTAMP, [flags, TX_OFF, FILTER_ALL])


def _turn_off(handle: socket.socket, index: int) -> None:
    """Unless a PTP daemon has since made settings of its own, or the NIC is gone."""
    try:
        now = current(handle, index)
    except OSError as error:
        if error.errno == errno.ENODEV:
            return
        raise
    if now.tx_type == TX_OFF and now.rx_filter in (FILTER_ALL, FILTER_SOME):
        _ask(handle, index, _SIOCSHWTSTAMP, [now.flags, TX_OFF, FILTER_NONE])


if __name__ == "__main__":
    try:
        _turn_off(socket.socket(fileno=int(sys.argv[1])), int(sys.argv[2]))
    except OSError as failure:
        sys.exit(f"hardware receive stamps are still on: {failure.strerror}")
