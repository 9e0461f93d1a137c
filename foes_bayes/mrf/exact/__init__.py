"""Variable elimination and dense enumeration."""
