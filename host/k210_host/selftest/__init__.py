"""Checks, on a real board, of everything that only a virtual one has shown so far."""
