"""Slider notebooks, and the samples and page parts that they share."""
