"""Extends the dependency graph, and with it wait states, the critical path and replay, onto the GPU."""
