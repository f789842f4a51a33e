"""Compares the work with the source network."""
