"""Algorithms that apply to any family."""
