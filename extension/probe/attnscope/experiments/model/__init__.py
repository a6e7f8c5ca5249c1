"""Experiments on a whole module."""
