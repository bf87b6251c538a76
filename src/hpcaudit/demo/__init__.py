"""The sample program of `hpcaudit demo`."""
