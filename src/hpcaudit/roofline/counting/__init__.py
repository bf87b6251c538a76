"""Counts FLOPs and bytes on x86-64 by running instrumented copies of the hot functions."""
