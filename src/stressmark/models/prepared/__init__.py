"""The fast copy of a model that attacks run on."""
