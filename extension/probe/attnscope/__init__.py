"""Attnscope's probe: records attention calls inside the user's process. It judges nothing."""
