"""Merges and splits layers, and chooses between the KPU and the CPU."""
