"""Presents results: sections declare tables and other blocks, and renderers draw them."""
