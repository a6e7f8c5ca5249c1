"""Gets the probe into the script's process, and records how the process ends."""
