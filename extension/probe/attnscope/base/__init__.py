"""What every layer uses. Nothing here imports torch."""
