"""One module for each measuring command: a configuration in, a Run out."""
