"""Experiments on one attention call, which run no code of the script."""
