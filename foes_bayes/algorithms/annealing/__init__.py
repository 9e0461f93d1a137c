"""Annealed importance sampling of log Z."""
