"""Measure how a trained model fails, with figures that a reviewer can check."""
