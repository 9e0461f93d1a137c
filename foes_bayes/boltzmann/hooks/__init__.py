"""Hook implementations of Boltzmann machines, one module per topic."""
