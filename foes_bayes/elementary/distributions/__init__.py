"""Elementary distributions at fixed parameters."""
