"""The model base classes, priors, samplers and specifications."""
