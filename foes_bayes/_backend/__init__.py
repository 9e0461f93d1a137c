"""Compilation, and every use of a dependency's private API. `checks` verifies the assumptions."""
