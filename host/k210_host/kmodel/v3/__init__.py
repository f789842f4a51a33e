"""Kmodel V3, which every MaixPy build loads and our compiler writes."""
