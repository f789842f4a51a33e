"""Data, networks, training, compiling and evaluation."""
