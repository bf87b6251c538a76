"""Turns analysis results into the coordinates and compact data that plots are drawn from."""
