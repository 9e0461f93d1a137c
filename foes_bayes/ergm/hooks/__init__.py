"""Hook implementations of graph models, one module per topic."""
