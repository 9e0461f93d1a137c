"""The audit's interface to a family, and its generic implementation."""
