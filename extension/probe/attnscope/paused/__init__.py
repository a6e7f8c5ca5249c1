"""Reads tensors in a program that a debugger has paused. No probe is attached."""
