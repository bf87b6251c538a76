"""The run directory: raw rank files, and their ingest into Parquet."""
