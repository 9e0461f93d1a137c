"""Single-site and tempered Markov chains, and the selection of a sampler."""
