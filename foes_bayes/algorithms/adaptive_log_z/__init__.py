"""An adaptive estimator of log Z as a function of an exponential family's parameters."""
