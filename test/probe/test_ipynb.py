"""Saved notebooks, as tools and people leave them."""

import json

import pytest

from attnscope.notebook.ipynb import NotebookError, read_notebook


def code(source, **metadata):
    return {"cell_type": "code", "source": source, "metadata": metadata}


def read(tmp_path, content):
    file = tmp_path / "a.ipynb"
    file.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return [
        (each.cell.name.rpartition(":")[2], each.cell.source, each.may_raise)
        for each in read_notebook(str(file))
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_cells_of_every_kind_count(tmp_path, encoding):
    cells = [
        {"cell_type": "markdown", "source": "# Title"},
        code(["a = 'é'\r\n", "b = 2"]),
        code(""),
        code("1 / 0", tags=["raises-exception"]),
        code("slow()", tags=["skip-execution"]),
    ]
    content = json.dumps({"cells": cells}, ensure_ascii=False).encode(encoding)
    assert read(tmp_path, content) == [
        ("cell 2", "a = 'é'\nb = 2", False),
        ("cell 4", "1 / 0", True),
    ]


@pytest.mark.parametrize("lines", [["a = 1\n", "b = 2"], ["a = 1", "b = 2"]])
def test_old_formats(tmp_path, lines):
    old = {"worksheets": [{"cells": [{"cell_type": "code", "input": lines}]}]}
    assert read(tmp_path, old) == [("cell 1", "a = 1\nb = 2", False)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "the file is empty"),
        (b'{"cells": [\n{"cell_type": "co', "on line 2"),
        (b'{\n<<<<<<< HEAD\n"cells": []}', "merge conflict"),
        (b'{"cells": "\xe9"}', "byte 11 is not UTF-8"),
        ([1], "not a notebook"),
        ({"cells": [code(3)]}, "not a notebook"),
        ({"cells": []}, "no Python code"),
        ({"cells": [code("1")], "metadata": {"language_info": {"name": "julia"}}}, "for julia"),
    ],
)
def test_says_why_it_cannot_run(tmp_path, content, message):
    with pytest.raises(NotebookError, match=message):
        read(tmp_path, content)
