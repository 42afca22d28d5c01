"""Publish values from inside a model, for the `meters` of an evaluation to record."""

from stressmark.core.probes import get_probe

__all__ = ["get_probe"]
