"""Attention written with matrix products and a softmax."""
