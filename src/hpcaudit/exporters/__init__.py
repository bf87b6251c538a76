"""Exporters to other tools' file formats, one module per format. They run no analyses."""
