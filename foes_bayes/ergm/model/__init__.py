"""PyMC models of graphs."""
