"""Attaches to PyTorch's operations, backward passes, optimizers and compilers."""
