"""Format-independent builders that turn parsed records into a `Run` and its `Trace`."""
