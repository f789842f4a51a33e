"""The commands of `host` that need the compile or train extra."""
