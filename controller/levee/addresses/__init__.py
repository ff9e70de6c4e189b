"""Addresses and prefixes: as people type them, and packed."""
