"""Independent sites, replicates, and families defined by a user's function."""
