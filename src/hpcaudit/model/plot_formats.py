"""The file formats of plots. Kept apart, so that argument parsing does not import Matplotlib."""

PLOT_FORMATS = ("svg", "png", "pdf")
