"""The emulated K210, on which a real firmware runs. Unicorn executes its instructions; the rest is here.

`cores` and `bus` are compiled, since they act on every block of instructions and every register access. The other
devices are plain Python, and hear only of the accesses that they ask for.
"""
