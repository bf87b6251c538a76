"""The outputs of AMD's rocprofv3 (SQLite, JSON, CSV), and the CSV files of its predecessors. See docs/amd.md."""
