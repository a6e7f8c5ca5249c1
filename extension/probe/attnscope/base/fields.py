"""The fields of an event, as JSON."""

from __future__ import annotations

from typing import Any

Json = dict[str, Any]


def present(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}
