"""The interface that every family implements, and the dispatch mechanism for its fast paths."""
