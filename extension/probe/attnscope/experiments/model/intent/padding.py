"""Evidence that some tokens of an input are padding."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from torch import Tensor

from attnscope.experiments.model.intent.evidence import Evidence
from attnscope.experiments.model.observed.alignment import Alignment
from attnscope.experiments.model.observed.comments import Comments
from attnscope.experiments.model.observed.forward_pass import ForwardPass, Seen

_PADDING_MASK = re.compile(r"(attention|attn|pad|padding|src|source|key)_?mask$", re.IGNORECASE)


class Padding(NamedTuple):
    # (samples, positions), on the CPU.
    flags: Tensor
    evidence: Evidence


def find_padding(forward: ForwardPass, alignment: Alignment, comments: Comments) -> Padding | None:
    if alignment.positions < 3:
        return None
    declared = dict(_declared_ids(forward, alignment, comments))
    return (
        _from_masks(forward, alignment, declared)
        or _from_declared_id(forward, alignment, declared)
        or _from_ignored_labels(forward, alignment)
        or _from_named_mask(forward, alignment)
    )


def per_token(seen: Seen, alignment: Alignment) -> Tensor | None:
    """As (samples, positions) on the CPU, if it has a value for each token."""
    sizes = [size for size in seen.values.shape if size > 1]
    wanted = [size for size in (alignment.samples, alignment.positions) if size > 1]
    is_position_first = alignment.inputs.position == 0 and len(wanted) == 2
    # In a square, an argument is taken to have its samples first, as PyTorch's masks do.
    is_square_argument = alignment.samples == alignment.positions and seen.name is not None
    if is_position_first and sizes == wanted[::-1] and not is_square_argument:
        return seen.values.reshape(sizes).T.cpu()
    return seen.values.reshape(alignment.samples, -1).cpu() if sizes == wanted else None


def _declared_ids(
    forward: ForwardPass, alignment: Alignment, comments: Comments
) -> Iterator[tuple[int, Evidence]]:
    stream = alignment.stream
    if not stream.vocabulary or alignment.tokens.size(-1) > 1:
        return
    if stream.padding_id is not None and stream.padding_id >= 0:
        yield stream.padding_id, Evidence("padding-id", None, "padding_idx", stream.padding_id)
    if (configured := forward.call.setting("pad_token_id")) is not None:
        yield configured, Evidence("padding-id", None, "pad_token_id", configured)
    if stated := comments.expected.get("padding"):
        yield stated.value, Evidence("comment", stated.line)


def _from_masks(
    forward: ForwardPass, alignment: Alignment, declared: dict[int, Evidence]
) -> Padding | None:
    """A mask under which the input has one value."""
    for seen, regions in _masks_in(forward, alignment):
        is_named = bool(_PADDING_MASK.search(seen.name or ""))
        for flags in regions:
            under = alignment.tokens[flags.to(alignment.tokens.device)]
            is_declared = bool(declared) and int(under[0]) in declared
            is_meant = is_named or is_declared or not _is_scored(flags, alignment)
            if len(under) > 1 and (under == under[0]).all() and is_meant:
                # The mask may be a token short, unless that token could end the text.
                is_end = is_declared and int(under[0]) == forward.call.setting("eos_token_id")
                if under.is_floating_point() or (is_declared and not is_end):
                    is_same = (alignment.tokens == under[0]).all(-1).cpu()
                    wider = _leading(is_same) if flags[:, 0].any() else _trailing(is_same)
                    flags = (
                        wider
                        if (wider & ~flags).sum(1).max() == 1 and not _is_scored(wider, alignment)
                        else flags
                    )
                return Padding(flags, Evidence("mask", seen.line, seen.name))
    return None


def _masks_in(forward: ForwardPass, alignment: Alignment) -> Iterator[tuple[Seen, list[Tensor]]]:
    """Each with its zeros, its ones or both, where those lie at one end of every sample."""
    for seen in forward.discrete:
        values = per_token(seen, alignment)
        if values is not None and ((values == 0) | (values == 1)).all():
            yield seen, [each for each in (values == 0, values == 1) if _is_at_one_end(each)]


def _from_named_mask(forward: ForwardPass, alignment: Alignment) -> Padding | None:
    """The input's own padding comes first, since the mask may be another batch's."""
    for seen, regions in _masks_in(forward, alignment):
        # A sample with no padding tells the mask's two values apart, as does a tokenizer's name.
        is_tokenizers = (
            "attention_mask" in (seen.name or "") and not seen.values.is_floating_point()
        )
        if _PADDING_MASK.search(seen.name or "") and (
            len(regions) == 1 or (regions and is_tokenizers)
        ):
            repeated = next(_repeated_ends(alignment), None)
            is_likely = repeated is not None and (repeated.sum(1) > 2).sum() > 1
            if repeated is not None and is_likely and not _is_scored(repeated, alignment):
                return Padding(repeated, Evidence("repeated-value", seen.line, seen.name))
            return Padding(regions[0], Evidence("mask", seen.line, seen.name))
    return None


def _is_at_one_end(flags: Tensor) -> bool:
    lengths = flags.sum(1)
    if not flags.any() or flags.all(1).any():
        return False
    if (flags == _trailing(flags)).all():
        return bool(lengths.max() > 1 or lengths.min() == 0)
    # Every sample may start with the same special token, or the same prompt.
    return bool(
        (flags == _leading(flags)).all()
        and (lengths.min() < lengths.max() or len(flags) == 1 and lengths[0] > 1)
    )


def _leading(flags: Tensor) -> Tensor:
    return flags.cummin(1).values


def _trailing(flags: Tensor) -> Tensor:
    return _leading(flags.flip(1)).flip(1)


def _is_scored(flags: Tensor, alignment: Alignment) -> bool:
    """The last token of padding on the left is scored, on the first real one."""
    if not alignment.is_per_token:
        return False
    scored = (alignment.scored & flags[:, : alignment.rows]).sum(1)
    return bool((scored > flags[:, 0]).any())


def _from_declared_id(
    forward: ForwardPass, alignment: Alignment, declared: dict[int, Evidence]
) -> Padding | None:
    for value, evidence in declared.items():
        is_id = alignment.tokens[..., 0].cpu() == value
        trailing, leading = _trailing(is_id), _leading(is_id)
        # Where the id also ends or starts a text, the one beside the text is a real token.
        if value == forward.call.setting("eos_token_id"):
            trailing = _without_first(trailing)
        if value == forward.call.setting("bos_token_id", "decoder_start_token_id"):
            leading = _without_first(leading.flip(1)).flip(1)
        for flags in (trailing, leading):
            # Random ids hold any id now and then.
            is_by_chance = flags.sum(1).max() < 2 or (
                evidence.kind != "comment"
                and (is_id & ~_trailing(is_id) & ~_leading(is_id)).sum() > flags.sum()
            )
            if _is_at_one_end(flags) and not is_by_chance:
                return Padding(flags, evidence)
    return None


def _without_first(trailing: Tensor) -> Tensor:
    return trailing.cumsum(1) > 1


def _from_ignored_labels(forward: ForwardPass, alignment: Alignment) -> Padding | None:
    if not alignment.is_per_token or alignment.prediction.gradient is None:
        return None
    flags = next(
        (each for each in _repeated_ends(alignment) if not _is_scored(each, alignment)), None
    )
    return None if flags is None else Padding(flags, Evidence("ignored-labels", forward.loss_line))


def _repeated_ends(alignment: Alignment) -> Iterator[Tensor]:
    """Runs of one value, of uneven lengths, at the end of the samples or at their start."""
    tokens = alignment.tokens
    for end, run_of in ((-1, _trailing), (0, _leading)):
        longest = run_of((tokens == tokens[:, [end]]).all(-1)).sum(1).argmax()
        flags = run_of((tokens == tokens[longest, end]).all(-1)).cpu()
        lengths = flags.sum(1)
        if lengths.max() > max(2, int(lengths.min()) + 1) and _is_at_one_end(flags):
            yield flags
