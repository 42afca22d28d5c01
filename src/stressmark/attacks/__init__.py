"""Threats, optimisers, the attacks built from them, and the judge."""
