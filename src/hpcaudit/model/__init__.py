"""The data model that storage and importers fill, and that analyses read."""
