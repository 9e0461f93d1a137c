"""Block Gibbs sampling."""
