"""Runs a model again, with steps that watch or change its operations."""
