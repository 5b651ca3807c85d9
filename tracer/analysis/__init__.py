"""Explains timed packets: the slowest ones, their causes, and the time in each function."""
