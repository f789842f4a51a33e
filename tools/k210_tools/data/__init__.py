"""Labelled photos: read in the common formats, checked, split and frozen."""
