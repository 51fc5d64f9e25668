"""Plots, as the shapes and words that templates/plots draws in SVG."""
