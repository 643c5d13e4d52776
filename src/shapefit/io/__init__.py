"""Files in and out: tables, rasters and reports."""
