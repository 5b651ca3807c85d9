"""The HTML view: a template, a style sheet and scripts, joined into one file."""
