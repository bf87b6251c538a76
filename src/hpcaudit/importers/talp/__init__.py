"""The importer of DLB TALP output."""
