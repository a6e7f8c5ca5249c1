"""Checks cells: one in a live IPython kernel, or all those of a saved notebook."""
