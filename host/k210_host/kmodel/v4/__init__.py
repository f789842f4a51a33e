"""Kmodel V4, which nncase 0.2 writes."""
