"""Follows the script's operations: what made each tensor, its axes, its strides and any NaN."""
