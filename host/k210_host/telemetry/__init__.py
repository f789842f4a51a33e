"""From a board's bytes, live or saved, to records."""
