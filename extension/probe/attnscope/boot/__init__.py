"""For PYTHONPATH, where the package is installed."""
