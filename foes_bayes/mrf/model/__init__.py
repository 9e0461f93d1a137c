"""PyMC models of Markov random fields."""
