"""The audit adapter and predictive checks of graph models."""
