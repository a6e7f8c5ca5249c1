"""Recording in deep steps: every call is traced and logged."""
