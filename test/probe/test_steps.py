from probing import run_source

MODEL = """
weights = nn.Parameter(torch.randn(1, 1, 4, 4))
def loss():
    return F.scaled_dot_product_attention(weights, weights, weights).sum()
"""


def steps_of_calls(run):
    return [call["step"] for call in run.of("call")]


def test_accumulated_backwards_and_two_optimizers_make_one_step(tmp_path):
    source = """
optimizers = [torch.optim.SGD([weights], lr=0.01), torch.optim.Adam([weights])]
for _ in range(9):
    loss().backward()
    loss().backward()
    for optimizer in optimizers:
        optimizer.step()
"""
    run = run_source(MODEL + source, tmp_path, ATTNSCOPE_STEPS="3")
    assert steps_of_calls(run) == [0, 0, 1, 1, 2, 2]
    assert (run.status, run.of("stop")[0]["reason"]) == (0, "steps")


def test_without_an_optimizer_a_backward_is_a_step_and_a_bare_except_cannot_go_on(tmp_path):
    source = """
for _ in range(9):
    try:
        loss().backward()
    except:
        print("swallowed")
"""
    run = run_source(MODEL + source, tmp_path, ATTNSCOPE_STEPS="2")
    assert steps_of_calls(run) == [0, 1]
    assert (run.status, run.stdout) == (0, "swallowed\n")


def test_steps_that_loss_scaling_skips_count_and_do_not_stop_the_script(tmp_path):
    source = """
optimizer, scaler = torch.optim.SGD([weights], lr=1e-3), torch.amp.GradScaler("cpu", 2.0**18)
for _ in range(8):
    optimizer.zero_grad()
    with torch.autocast("cpu", torch.float16):
        value = loss()
    scaler.scale(value).backward()
    scaler.step(optimizer)
    scaler.update()
    print(scaler.get_scale())
"""
    run = run_source(MODEL + source, tmp_path)
    scales = [2.0**18, *map(float, run.stdout.split())]
    fell = [after < before for before, after in zip(scales, scales[1:])]
    assert set(fell) == {True, False}
    assert [step["skipped"] for step in run.of("step")] == fell
    assert [event["lossScale"] for event in run.of("backward")] == scales[:8]
    assert run.of("stop") == []
