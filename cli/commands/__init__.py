"""One file a command, each defining `command`. Heavy imports stay inside the functions."""
