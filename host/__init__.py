"""What every part needs from the machine: errors, programs, libraries, namespaces, undo."""
