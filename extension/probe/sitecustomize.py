"""As `attnscope/boot/sitecustomize.py`, in a folder that brings the package along, uninstalled."""

from attnscope.start.launch import start_as_sitecustomize

start_as_sitecustomize(__file__)
