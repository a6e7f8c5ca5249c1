"""The health of each head by step: its measurement, its file, and what trackers are given."""
