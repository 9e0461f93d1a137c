"""Enumeration, and the hooks for exact solvers and samplers."""
