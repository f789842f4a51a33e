"""Refuses what can never fit, and finds where the learned layers end."""
