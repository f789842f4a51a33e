"""The other compiler: nncase 1.9 in an environment of its own, with its output repacked as V3."""
