"""Draws blocks and whole reports as JSON."""
