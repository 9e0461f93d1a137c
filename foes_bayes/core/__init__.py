"""Shared utilities: errors, validation, numeric results, files, parallel execution and progress."""
