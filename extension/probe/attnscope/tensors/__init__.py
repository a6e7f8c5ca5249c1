"""Reads tensors and autograd graphs. Nothing here knows of calls, steps or the capture."""
