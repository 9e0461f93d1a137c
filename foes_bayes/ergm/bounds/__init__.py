"""Bounds on the extreme log weights of graph distributions."""
