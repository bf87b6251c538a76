"""The importer of Callgrind profiles."""
