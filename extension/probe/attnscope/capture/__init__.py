"""Writes a capture's files."""
