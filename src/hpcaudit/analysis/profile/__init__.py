"""The analyses of one run's summary."""
