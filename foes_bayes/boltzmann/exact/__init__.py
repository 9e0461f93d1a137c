"""Exact likelihoods and samples of Boltzmann machines."""
