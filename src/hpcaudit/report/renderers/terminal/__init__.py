"""Draws blocks as text, with Rich."""
