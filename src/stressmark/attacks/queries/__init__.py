"""Searches that need no gradient. They reach the model only through `Search.ask`."""
