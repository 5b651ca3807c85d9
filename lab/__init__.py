"""What is measured on: private networks, the guest, traffic, firewalls, bypass stacks."""
