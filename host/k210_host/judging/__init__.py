"""Verdicts on records: scenes, regressions and working points."""
