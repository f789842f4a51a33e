"""Imported afresh for each module that the board needs: MicroPython has no other way to make one."""

NAMESPACE = globals()
