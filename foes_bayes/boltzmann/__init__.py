"""Restricted and deep Boltzmann machines, and deep belief networks."""
