"""Vectorised Gibbs and cluster kernels for Potts models."""
