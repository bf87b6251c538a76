"""The importer of Chrome JSON traces, including those of torch.profiler."""
