"""Follows the script's own tensor operations: what made a tensor, and what its axes mean."""
