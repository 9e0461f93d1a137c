"""Hook implementations of Markov random fields, one module per topic."""
