"""Enumeration of small graphs, and closed forms for independent dyads."""
