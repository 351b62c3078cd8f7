"""Boltzmann machines: fully connected, restricted, deep belief networks and deep machines."""

__version__ = "0.1.0"
