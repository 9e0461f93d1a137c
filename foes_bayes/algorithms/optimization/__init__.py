"""Maximization of the log weight: enumeration, simulated annealing, branch and bound."""
