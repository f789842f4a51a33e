"""Builds any kernel, stride, padding and size from what the KPU has."""
