"""Curve methods, each in a module of its own, and the result that they share."""
