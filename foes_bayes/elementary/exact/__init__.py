"""Closed forms and sufficient statistics of elementary distributions."""
