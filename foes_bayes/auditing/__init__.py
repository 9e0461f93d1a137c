"""The audit, its plots and its report."""
