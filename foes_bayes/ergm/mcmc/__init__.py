"""Markov chains over graphs."""
