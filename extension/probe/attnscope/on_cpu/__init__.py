"""Runs a script that was written for CUDA on the CPU, as docs/guide/another-gpu.md describes."""

from __future__ import annotations

from attnscope.on_cpu import amp, casts, devices, distributed, runtime, sdpa, storages, streams
from attnscope.on_cpu.patching import Note


def redirect(note: Note) -> None:
    """Call it once, before any function mode is pushed. `note` gets each kind of change."""
    devices.redirect(note)
    storages.redirect(note)
    runtime.stub(note)
    streams.stub(note)
    amp.redirect(note)
    casts.register()
    sdpa.keep_math(note)
    distributed.redirect(note)
