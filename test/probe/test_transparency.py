import json
import subprocess
import sys

import pytest

import scenarios
from probing import run_probed, run_source


@pytest.fixture(scope="module")
def plain():
    return json.loads(subprocess.check_output([sys.executable, scenarios.__file__]))


@pytest.fixture(scope="module")
def probed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenarios")
    run = run_probed(scenarios.__file__, folder, ATTNSCOPE_COMPILE="keep")
    assert run.status == 0, run.stderr
    return run


@pytest.mark.parametrize("name", scenarios.SCENARIOS)
def test_results_and_random_state_are_bit_identical(name, plain, probed):
    assert json.loads(probed.stdout)[name] == plain[name]


def test_the_probe_recorded_the_scenarios_without_an_error(probed):
    assert probed.of("probe-error") == []
    assert len(probed.of("backward")) > 40


def test_the_script_is_main_and_imports_torch_itself(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text("print('own sitecustomize')")
    script = tmp_path / "train.py"
    script.write_text("import sys; print(__name__, sys.argv[0], 'torch' in sys.modules)")
    run = run_probed(script, tmp_path, PYTHONPATH=str(tmp_path / "site"))
    assert run.stdout.splitlines() == ["own sitecustomize", f"__main__ {script} False"]


def test_a_failure_of_the_probe_is_logged_and_training_goes_on(tmp_path):
    source = """
import attnscope.capture.tensor_file
def full_disk(*_): raise OSError("No space left on device")
attnscope.capture.tensor_file.TensorFile.write = full_disk
q = torch.randn(1, 1, 4, 4, requires_grad=True)
F.scaled_dot_product_attention(q, q, q).sum().backward()
print("finished")
"""
    run = run_source(source, tmp_path)
    assert (run.status, run.stdout) == (0, "finished\n")
    assert "No space left" in run.of("probe-error")[0]["message"]
