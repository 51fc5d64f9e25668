"""Sums by hour and by day, from which the plots are drawn."""
