"""Draws report sections for the terminal, as JSON and as HTML."""
