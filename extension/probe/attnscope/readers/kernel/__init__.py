"""A script's own `autograd.Function`."""
