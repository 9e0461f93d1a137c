"""Stability-aware priors."""
