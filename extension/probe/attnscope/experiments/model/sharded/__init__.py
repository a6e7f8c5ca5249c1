"""Lets each rank experiment alone on a model whose weights are spread over the ranks."""
