"""Readers by layout, named data sets and sampling."""
