"""The importer of CUBE 4 profiles."""
