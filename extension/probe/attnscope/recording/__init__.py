"""Decides what is logged and kept of each call and step."""
