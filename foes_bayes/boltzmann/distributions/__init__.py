"""Boltzmann machines at fixed parameters."""
