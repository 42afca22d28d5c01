"""Each kind of evaluation, as a graph of keyed units."""
