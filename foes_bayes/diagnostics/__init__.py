"""Queries on a distribution at fixed parameters: LREP, log Z, samples, mixing, entropy and growth."""
