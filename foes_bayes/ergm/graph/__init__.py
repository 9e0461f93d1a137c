"""Graph data structures and sample spaces."""
