"""Kernel bypass: one small IPv4 stack, over AF_XDP or over a NIC driven through VFIO."""
