"""Ways to show a Run."""
