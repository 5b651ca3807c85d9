"""The run as data. Needs no privileges and never touches the kernel."""
