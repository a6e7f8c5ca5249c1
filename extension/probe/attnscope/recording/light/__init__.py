"""Recording in `watch`'s light steps: calls are measured, and logged only if they fail."""
