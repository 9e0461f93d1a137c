"""Hook implementations of elementary families, one module per topic."""
