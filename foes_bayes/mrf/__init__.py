"""Ising, Potts and general Markov random fields."""
