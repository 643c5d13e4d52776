"""The marimo notebooks. The command line starts them by path."""
