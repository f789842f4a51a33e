"""Lessons, and the head that is fitted from them."""
