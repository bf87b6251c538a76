"""Trace analysis: wait states and their causes, the critical path, and what-if replay."""
