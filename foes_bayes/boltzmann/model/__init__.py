"""PyMC models of Boltzmann machines."""
