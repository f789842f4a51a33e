"""Runs the source network once, for its shapes and constants."""
