"""`flex_attention`."""
