"""Graph distributions at fixed parameters, and the kernels that compute their statistics."""
