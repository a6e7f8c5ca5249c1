"""`watch`: after the first steps, calls are measured cheaply and logged only if they fail."""
