"""With `--tokens`: the text of each position, decoded by the tokenizer that the script holds."""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from torch import Tensor
from torch.nn import Module

from attnscope.base.frames import outward
from attnscope.base.locations import is_user_file, is_user_frame

Decode = Callable[[list[int]], Any]

# By module. A class that is not among these counts if the script holds it and names it a tokenizer.
_TOKENIZERS = {
    "transformers.tokenization_utils_base": "PreTrainedTokenizerBase",
    "tiktoken.core": "Encoding",
    "sentencepiece": "SentencePieceProcessor",
    "tokenizers": "Tokenizer",
}
_MAX_TOKENS = 2**17
_MAX_LISTS = 64
_MAX_CHARACTERS = 32


class TokenTexts:
    def __init__(self) -> None:
        self._decoders: list[Decode] | None = None
        self._texts: dict[int, str | None] = {}
        # The index of each list of ids that has been logged.
        self._logged: dict[tuple[tuple[int, ...], ...], int] = {}

    def find_tokenizers(self) -> None:
        """While the script's frames are on the stack."""
        if self._decoders is None:
            self._decoders = [*_of_libraries(), *_of_the_script()]

    def describe(self, ids: Tensor | None) -> list[list[str]] | int | None:
        """Texts by sample and position, or the index of the same ones earlier in the log."""
        if ids is None or ids.numel() > _MAX_TOKENS:
            return None
        rows = tuple(map(tuple, ids.long().tolist()))
        if rows in self._logged or len(self._logged) >= _MAX_LISTS:
            return self._logged.get(rows)
        texts = [[self._text_of(each) for each in row] for row in rows]
        if any(text is None for row in texts for text in row):
            return None
        self._logged[rows] = len(self._logged)
        return [[text or "" for text in row] for row in texts]

    def _text_of(self, token: int) -> str | None:
        """None unless all the tokenizers agree, since nothing says which one made the ids."""
        if token not in self._texts:
            texts = {_decoded(decode, token) for decode in self._decoders or ()} - {None}
            # Some give no text for a special token, or for an id that they do not have.
            texts = texts - {""} or texts
            self._texts[token] = texts.pop() if len(texts) == 1 else None
        return self._texts[token]


def _decoded(decode: Decode, token: int) -> str | None:
    try:
        text = decode([token])
    except Exception:
        return None
    return text[:_MAX_CHARACTERS] if isinstance(text, str) else None


def _of_libraries() -> list[Decode]:
    """Not those that are part of another, as in a tokenizer of transformers."""
    kinds = [getattr(sys.modules.get(module), name, None) for module, name in _TOKENIZERS.items()]
    known = tuple(kind for kind in kinds if isinstance(kind, type))
    # One that Python's collector does not track is found among the script's names.
    held = [*(gc.get_objects() if known else ()), *_values_of_the_script()]
    found: dict[int, Any] = {id(each): each for each in held if issubclass(type(each), known)}
    parts = {id(part) for each in found.values() for part in _attributes_of(each)}
    return [each.decode for key, each in found.items() if key not in parts]


def _of_the_script() -> list[Decode]:
    decoders = []
    for names in _names_of_the_script():
        if all(isinstance(names.get(name), FunctionType) for name in ("encode", "decode")):
            decoders.append(names["decode"])
    for each in _values_of_the_script():
        if "tokeniz" in type(each).__name__.lower() and hasattr(type(each), "decode"):
            decoders.append(each.decode)
    return [decode for decode in decoders if not _may_run_a_model(decode, set())]


def _may_run_a_model(value: Any, seen: set[int]) -> bool:
    """An autoencoder or a translator has `decode` too, and calling it may change the training."""
    if id(value) in seen:
        return False
    seen.add(id(value))
    kind = type(value)
    if issubclass(kind, ModuleType):
        return value.__name__.partition(".")[0] in ("torch", "random")
    if kind is MethodType:
        held = [value.__func__, value.__self__, *_attributes_of(value.__self__)]
    elif kind is FunctionType and is_user_file(value.__code__.co_filename):
        held = [value.__globals__.get(name) for name in _names_in(value.__code__)]
        held += [*gc.get_referents(*value.__closure__ or ()), *(value.__defaults__ or ())]
    else:
        return issubclass(kind, Module)
    return any(_may_run_a_model(each, seen) for each in held)


def _names_in(code: CodeType) -> list[str]:
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return [*code.co_names, *(name for each in inner for name in _names_in(each))]


def _attributes_of(value: object) -> list[Any]:
    return list(getattr(value, "__dict__", {}).values())


def _names_of_the_script() -> list[dict[str, Any]]:
    frames = filter(is_user_frame, outward(sys._getframe()))
    return [dict(names) for frame in frames for names in (frame.f_locals, frame.f_globals)]


def _values_of_the_script() -> list[Any]:
    return [each for names in _names_of_the_script() for each in names.values()]
