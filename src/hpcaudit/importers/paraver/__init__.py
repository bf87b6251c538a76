"""The importer of Paraver traces."""
