"""The guest: a Debian kernel under QEMU, on the host's files, wired as a router."""
