"""The stand-ins for FlashAttention, and the probe's readers, against the real packages' source."""

import ast
import inspect
import os
from pathlib import Path

import pytest

from attnscope.readers import flash_attn, flash_cache, flash_form, varlen

VARIANTS = Path(__file__).parents[1] / "variants"
SECOND_AND_THIRD, FOURTH = map(Path, os.environ["ATTNSCOPE_FLASH_ATTN"].split(os.pathsep))
SOURCES = {
    "flash_attn/flash_attn_interface.py": SECOND_AND_THIRD / "flash_attn/flash_attn_interface.py",
    "flash_attn_interface.py": SECOND_AND_THIRD / "hopper/flash_attn_interface.py",
    "flash_attn/cute/interface.py": FOURTH / "flash_attn/cute/interface.py",
}


def parameters_in(file):
    """By Function or cache function, each parameter and its default, or `...` for none."""
    found = {}
    for node in ast.parse(file.read_text()).body:
        methods = {getattr(each, "name", None): each for each in getattr(node, "body", [])}
        is_cache = getattr(node, "name", None) == flash_cache.NAME
        if function := node if is_cache else methods.get("forward"):
            names = [each.arg for each in function.args.args]
            defaults = [ast.literal_eval(each) for each in function.args.defaults]
            found[node.name] = dict(zip(names, [...] * (len(names) - len(defaults)) + defaults))
    return found


@pytest.mark.parametrize("name", SOURCES)
def test_a_stand_in_has_the_real_parameters_and_defaults(name):
    ours, real = parameters_in(VARIANTS / name), parameters_in(SOURCES[name])
    assert ours
    for function, parameters in ours.items():
        assert list(parameters) == list(real[function])
        defaults = {key: value for key, value in real[function].items() if value is not ...}
        assert {key: parameters[key] for key in defaults} == defaults


@pytest.mark.parametrize("name", SOURCES)
def test_no_real_default_makes_a_call_unreadable(name):
    assert flash_attn.MODULES.fullmatch(name.removesuffix(".py").replace("/", "."))
    for function, parameters in parameters_in(SOURCES[name]).items():
        defaults = {key: value for key, value in parameters.items() if value is not ...}
        known = flash_cache.KNOWN if function == flash_cache.NAME else flash_attn.KNOWN
        flash_form.require_only(defaults, known)


def test_the_arguments_of_varlen_attn_are_read_or_refused():
    parameters = inspect.signature(
        pytest.importorskip("torch.nn.attention.varlen").varlen_attn
    ).parameters
    positional = [name for name, each in parameters.items() if each.kind < each.KEYWORD_ONLY]
    assert positional == list(varlen.POSITIONAL[: len(positional)])
    assert set(parameters) - varlen.KNOWN <= {"seqused_k", "block_table"}
