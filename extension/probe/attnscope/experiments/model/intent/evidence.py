"""One piece of evidence, as a finding quotes it."""

from __future__ import annotations

from typing import NamedTuple

from attnscope.base.fields import Json, present
from attnscope.base.locations import Line, describe_line


class Evidence(NamedTuple):
    # One of EVIDENCE in capture/experiment-schema.ts.
    kind: str
    line: Line | None = None
    name: str | None = None
    value: int | None = None

    def describe(self) -> Json:
        fields = {"kind": self.kind, "name": self.name, "value": self.value}
        return present({**fields, "location": describe_line(self.line)})
