"""The kernel module that times register reads, and the code that builds and drives it."""
