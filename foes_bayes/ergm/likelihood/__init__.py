"""Estimators of the likelihood of a graph model."""
