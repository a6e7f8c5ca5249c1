"""Experiments on an attention kernel that is an `autograd.Function`."""
