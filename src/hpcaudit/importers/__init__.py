"""Importers of other tools' files. `recognition.import_file` is the entry point."""
