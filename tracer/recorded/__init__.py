"""Readers of recorded traces: trace.dat, perf.data and text."""
