"""Run the command line as ``python -m shapefit``."""

from shapefit.cli import launch

raise SystemExit(launch())
