"""Writes each test's outcome for scripts/test-releases.ts."""

import json
import os
from pathlib import Path


def pytest_terminal_summary(terminalreporter):
    outcomes = {}
    for kind in ("passed", "skipped", "failed", "error"):
        for report in terminalreporter.stats.get(kind, []):
            crash = getattr(report.longrepr, "reprcrash", None)
            reason = report.longrepr[2] if report.skipped else crash.message if crash else ""
            outcomes[report.nodeid] = ", ".join([report.outcome, *reason.splitlines()[:1]])
    if file := os.environ.get("ATTNSCOPE_OUTCOMES"):
        Path(file).write_text(json.dumps(outcomes))
