"""The map of which inputs reach which predictions, at one pass for each input."""

from __future__ import annotations

import torch
from torch import Tensor

from attnscope.base.fields import Json, present
from attnscope.experiments.model.leaks.measure import Control, row_changes
from attnscope.experiments.model.leaks.trials import Trial, numbers

_SIGNIFICANT_DIGITS = 2


def map_reach(control: Control, trial: Trial, sample: int, most: int) -> Json:
    """Inputs and outputs are samples, or positions of one sample. There are `most` of each."""
    alignment = trial.alignment
    by_sample = trial.forbids is None
    inputs = _spread(alignment.samples if by_sample else alignment.positions, most)
    outputs = inputs if by_sample else _spread(alignment.rows, most)
    columns = []
    for at in inputs.tolist():
        changed = alignment.flags()
        changed[at if by_sample else (sample, at)] = True
        predictions = control.run(trial._replace(changed=changed, other_streams=()))
        changes = row_changes(predictions, control.predictions, alignment.outputs).nan_to_num(0, 0)
        columns.append(changes.amax(1)[outputs] if by_sample else changes[sample, outputs])
    if trial.forbids is None:
        forbidden = outputs[:, None] != inputs
    else:
        counted = alignment.scored[sample, outputs]
        if trial.kind == "padding" and alignment.is_per_token:
            counted = trial.protected[sample, outputs]
        forbidden = trial.forbids(outputs, inputs)[sample] & counted[:, None]
    rows = torch.stack(columns, 1).tolist()
    return present(
        {
            "sample": None if by_sample else sample,
            "inputs": inputs.tolist(),
            "outputs": outputs.tolist(),
            "changes": [[float(f"{each:.{_SIGNIFICANT_DIGITS}g}") for each in row] for row in rows],
            "forbidden": forbidden.tolist(),
        }
    )


def _spread(count: int, most: int) -> Tensor:
    """Pairs of neighbours, so that a leak from only the next token shows."""
    if count <= most:
        return numbers(count)
    firsts = numbers(most // 2) * (count - 2) // (most // 2 - 1)
    return torch.stack([firsts, firsts + 1], 1).flatten()
