"""What runs in the child, on CPython or MicroPython. start.py puts this folder on the path and imports the rest."""
