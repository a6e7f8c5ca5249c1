"""Measures rotary scores with the same query and key at every position."""
