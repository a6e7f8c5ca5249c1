"""What is shown under a checked cell."""

from __future__ import annotations

import json
from collections import Counter
from contextlib import suppress
from html import escape
from pathlib import Path

from attnscope.base.fields import Json
from attnscope.notebook.engine import Reports

_FRAME_STYLE = (
    "box-sizing:border-box;width:100%;height:720px;border:1px solid #8884;resize:vertical"
)
# The page follows its frame's colour scheme. These are the marks of VS Code, JupyterLab and Colab.
_THEME = (
    "<style>.attnscope-report{color-scheme:light}"
    ":is(.vscode-dark,.vscode-high-contrast:not(.vscode-high-contrast-light),"
    "[data-jp-theme-light=false],[theme=dark]) .attnscope-report{color-scheme:dark}</style>"
)
_SITES_LISTED = 12


def bundle_of(reports: Reports) -> dict[str, str]:
    """By MIME type. Jupyter removes the frame from a notebook that is not trusted."""
    if reports.html is None:
        return {"text/plain": reports.text}
    # With no `allow-same-origin`, the page cannot reach the notebook.
    frame = (
        '<iframe class="attnscope-report" title="Attnscope report" sandbox="allow-scripts" '
        f'style="{_FRAME_STYLE}" srcdoc="{escape(reports.html)}"></iframe>'
    )
    text = f'<pre style="white-space:pre-wrap">{escape(reports.text)}</pre>'
    folded = f"<details><summary>Attnscope's report as text</summary>{text}</details>"
    return {"text/plain": reports.text, "text/html": _THEME + folded + frame}


def undiagnosed(capture: Path, why: str) -> Reports:
    """What was recorded, with no verdict."""
    events = _events_in(capture)
    calls = Counter(each.get("site") for each in events if each["event"] == "call")
    steps = sum(each["event"] == "step" for each in events)
    sites = [each for each in events if each["event"] == "site"]
    total = _counted(sum(calls.values()), "attention call")
    lines = [
        f"Not diagnosed, so this is no verdict. {why}",
        f"  Or open the capture in the editor, or on any machine run: attnscope report {capture}",
        "",
        f"Recorded {_counted(steps, 'step')} and {total}.",
    ]
    for site in sites[:_SITES_LISTED]:
        place = " at {file}:{line}".format(**site["location"]) if "location" in site else ""
        count = _counted(calls[site["id"]], "call")
        lines.append(f"  {site.get('module', site['name'])}{place}: {count}")
    if len(sites) > _SITES_LISTED:
        lines.append(f"  and {len(sites) - _SITES_LISTED} more")
    return Reports("\n".join(lines), None)


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _events_in(capture: Path) -> list[Json]:
    events = []
    for log in capture.glob("processes/*/events.jsonl"):
        with suppress(OSError, ValueError), log.open("rb") as lines:  # a full disk cuts one short
            for line in lines:
                event = json.loads(line)
                if event["event"] in ("site", "call", "step"):
                    events.append(event)
    return events
