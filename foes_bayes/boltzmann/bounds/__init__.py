"""Bounds on the extreme log weights of Boltzmann machines."""
