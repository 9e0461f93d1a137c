"""Message passing and variational bounds on log Z."""
