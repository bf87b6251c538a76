"""The importer of mpiP reports."""
