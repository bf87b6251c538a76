"""The importer of CrayPat text reports."""
