"""The pantry page."""
