"""Experiments made of many sweeps: search, combinations, analyses, recordings and reproduction."""
