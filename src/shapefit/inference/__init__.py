"""Noise, the choice of smoothing, and bands: written once, for all methods."""
