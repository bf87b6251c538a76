"""Measures a machine's ceilings, and a program's position under them."""
