"""Compares decoding from a cache with one full pass over the same tokens."""
