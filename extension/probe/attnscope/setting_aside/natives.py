"""Functions that hand a path to native code, which opens it without Python."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from attnscope.base.patching import Function
from attnscope.setting_aside.changes import Changes
from attnscope.setting_aside.importing import Patch

# Each row has a function, how it uses the path, and the path's position and keyword. `mode` and
# `shared` mean that the next argument decides. A method's `self` is at position 0.
_TABLE = """
    torch:_C.PyTorchFileWriter.__init__                 write   1 file_name
    torch:_C.PyTorchFileReader.__init__                 read    1 file_name
    torch:_C.ScriptModule.save                          write   1 filename
    torch:_C.ScriptModule._save_for_mobile              write   1 filename
    torch:_C.ScriptFunction.save                        write   1 filename
    torch:_C.import_ir_module                           read    1 filename
    torch:_C._autograd._ProfilerResult.save             write   1 path
    torch:_C._distributed_c10d.FileStore.__init__       update  1 file_name
    torch:UntypedStorage.from_file                      shared  0 filename
    torch:from_file                                     shared  0 filename
    safetensors:serialize_file                          write   1 filename
    safetensors:safe_open                               read    0 filename
    tokenizers:Tokenizer.save                           write   1 path
    tokenizers:Tokenizer.from_file                      read    0 path
    tokenizers:models.Model.save                        update  1 folder
    sentencepiece:SentencePieceProcessor.LoadFromFile   read    1 arg
    huggingface_hub.file_download:xet_get               update  9 incomplete_path
    sqlite3.dbapi2:connect                              sqlite  0 database
    sqlite3:connect                                     sqlite  0 database
    h5py:File.__init__                                  mode    1 name
    lmdb:open                                           lmdb    0 path
    pyarrow:OSFile                                      mode    0 path
    pyarrow:memory_map                                  mode    0 path
    pyarrow:input_stream                                read    0 source
    pyarrow:output_stream                               write   0 source
    pyarrow.ipc:new_file                                write   0 sink
    pyarrow.ipc:new_stream                              write   0 sink
    pyarrow.ipc:open_file                               read    0 source
    pyarrow.csv:write_csv                               write   1 output_file
    pyarrow.csv:read_csv                                read    0 input_file
    pyarrow.feather:write_feather                       write   1 dest
    pyarrow.feather:read_table                          read    0 source
    pyarrow.parquet.core:ParquetWriter.__init__         write   1 where
    pyarrow.parquet.core:ParquetFile.__init__           read    1 source
    pyarrow.parquet.core:read_table                     read    0 source
    cv2:imwrite                                         write   0 filename
    cv2:imread                                          read    0 filename
    cv2:VideoWriter                                     write   0 filename
    torchvision.io.image:write_file                     write   0 filename
    torchvision.io.image:read_file                      read    0 path
    soundfile:SoundFile.__init__                        mode    1 file
    ctypes:CDLL.__init__                                library 1 name
"""

# Takes the path, the arguments after it and the keyword arguments.
_Use = Callable[[str, tuple[Any, ...], dict[str, Any]], Any]


def patches(changes: Changes) -> list[Patch]:
    def read(path: str, *_: Any) -> Any:
        return changes.for_native_reading(path)

    def write(path: str, *_: Any) -> Any:
        return changes.for_opening(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)

    def update(path: str, *_: Any) -> Any:
        return changes.for_opening(path, os.O_RDWR | os.O_CREAT)

    def by_mode(path: str, later: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        mode = (later[0] if later else kwargs.get("mode")) or "r"
        return {"r": read, "rb": read, "w": write, "wb": write}.get(mode, update)(path)

    def by_shared(path: str, later: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return (update if (later[0] if later else kwargs.get("shared")) else read)(path)

    def sqlite(path: str, *_: Any) -> Any:
        is_uri = path.startswith("file:")
        file, mark, query = path[5:].partition("?") if is_uri else (path, "", "")
        if file in ("", ":memory:") or "mode=memory" in query:
            return path
        if is_uri:
            from urllib.parse import quote, unquote, urlparse

            file = unquote(urlparse(f"file:{file}").path)
        is_read_only = "mode=ro" in query or "immutable=1" in query
        if not is_read_only and os.path.exists(f"{file}-wal"):
            update(f"{file}-wal")
        actual = (read if is_read_only else update)(file)
        return f"file:{quote(actual)}{mark}{query}" if is_uri else actual

    def lmdb(path: str, _: Any, kwargs: dict[str, Any]) -> Any:
        if kwargs.get("readonly"):
            kwargs["lock"] = False  # a reader too would write to the lock file
            return read(path)
        if kwargs.get("subdir", True):
            os.makedirs(path, exist_ok=True)
            update(os.path.join(path, "data.mdb"))
        return update(path)

    def library(path: str, *_: Any) -> Any:
        return read(path) if os.sep in path else path

    def copy(original: Any, source: Any, target: Any, *args: Any) -> Any:
        return original(read(source), write(target), *args)

    uses: dict[str, _Use] = {
        "read": read,
        "write": write,
        "update": update,
        "mode": by_mode,
        "shared": by_shared,
        "sqlite": sqlite,
        "lmdb": lmdb,
        "library": library,
    }
    rows = (line.split() for line in _TABLE.strip().splitlines())
    return [
        *((name, _translating(uses[use], int(at), keyword)) for name, use, at, keyword in rows),
        ("_winapi:CopyFile2", copy),
    ]


def _translating(use: _Use, position: int, keyword: str) -> Function:
    def around(original: Any, /, *args: Any, **kwargs: Any) -> Any:
        is_positional = len(args) > position
        given = args[position] if is_positional else kwargs.get(keyword)
        if isinstance(given, (str, os.PathLike)):
            path = os.fsdecode(given)
            is_remote = "://" in path and not path.startswith("file:")
            actual = path if is_remote else use(path, args[position + 1 :], kwargs)
            if actual != path:
                actual = actual if isinstance(given, str) else Path(actual)
                if is_positional:
                    args = (*args[:position], actual, *args[position + 1 :])
                else:
                    kwargs[keyword] = actual
        return original(*args, **kwargs)

    return around
