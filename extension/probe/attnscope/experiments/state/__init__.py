"""Saves and restores what an experiment may change."""
