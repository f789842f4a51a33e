"""A model together with all that is needed to run it."""
