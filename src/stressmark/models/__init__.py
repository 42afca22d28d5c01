"""Loaders by source, and preparation for speed."""
