"""Runs processes: the process runner, the probe's environment, the journal and batch jobs.

The modules that `hpcaudit run` imports before it starts the program use only the standard library.
"""
