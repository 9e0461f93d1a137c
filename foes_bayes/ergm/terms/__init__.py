"""Formula parsing and the registry of terms."""

# Importing these modules registers the built-in terms, before any lookup in `registry`.
from . import dependent as dependent
from . import independent as independent
