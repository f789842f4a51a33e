"""Gives each map its place in memory."""
