"""The importer of OTF2 archives."""
