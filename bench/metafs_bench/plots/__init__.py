"""Plots. Only this package needs matplotlib."""
