"""Paced senders and receivers, whose loops are in C."""
