"""A module for each surface method, and the result that they share."""
