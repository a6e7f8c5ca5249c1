"""Runs part of the script again to measure something. `runner` keeps the script unaffected."""
