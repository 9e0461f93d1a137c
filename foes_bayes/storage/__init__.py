"""Saving and loading fits, and the migration of earlier file formats."""
