"""Measures Levee beside its peers: `make bench`, or `python -m levee_lab.bench`."""
