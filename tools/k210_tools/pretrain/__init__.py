"""Trains the shipped finder and namer from random weights. docs/internals/demo.md describes the recipe."""
