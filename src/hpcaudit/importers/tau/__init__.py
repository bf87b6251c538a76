"""The importer of TAU profiles."""
