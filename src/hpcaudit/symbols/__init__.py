"""Symbolization: resolves an offset in a binary to its function, source file and line."""
