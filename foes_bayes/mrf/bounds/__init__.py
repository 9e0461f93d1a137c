"""Bounds on the extreme log weights of Markov random fields."""
