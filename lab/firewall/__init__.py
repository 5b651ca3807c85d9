"""Firewall rules for private networks."""

from latprobe.lab.firewall.idle import add_idle_rules

__all__ = ["add_idle_rules"]
