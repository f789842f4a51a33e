"""Chooses the ranges, tables and weights."""
