"""Attaches probes, and turns their events into timed packets."""
