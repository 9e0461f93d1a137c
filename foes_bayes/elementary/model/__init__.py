"""PyMC models of elementary families."""
