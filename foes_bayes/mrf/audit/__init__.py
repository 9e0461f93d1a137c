"""Audit adapters of Markov random fields."""
