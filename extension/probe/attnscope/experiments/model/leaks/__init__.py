"""Changes tokens that some predictions must not depend on, and measures whether they move."""
