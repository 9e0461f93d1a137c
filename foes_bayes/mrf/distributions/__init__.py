"""Markov random fields at fixed parameters."""
