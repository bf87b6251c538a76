"""The audit: baseline, profiled and traced runs in one directory, and the analysis that combines them."""
