"""Trains with DeepSpeed's CPU accelerator. Arguments: the fault, ZeRO's stage, and the dtype."""

import sys

import deepspeed
import torch

from model import STEPS, Writer, loss_of, print_weights

stage, dtype = int(sys.argv[2]), sys.argv[3]
config = {
    "train_micro_batch_size_per_gpu": 3,
    "zero_optimization": {"stage": stage, "reduce_bucket_size": 2**16},
    "bf16": {"enabled": dtype == "bf16"},
    # The first steps overflow, and are skipped.
    "fp16": {"enabled": dtype == "fp16", "initial_scale_power": 19, "hysteresis": 1},
}
# It serves only inference, and takes a minute to compile.
deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
# DeepSpeed asks for instructions that most CPUs lack, and that PyTorch can do without.
deepspeed.get_accelerator().is_fp16_supported = lambda: True
deepspeed.init_distributed("gloo")
model = Writer()
optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)
for step in range(STEPS):
    engine.backward(loss_of(engine, step, engine.global_rank))
    engine.step()
print_weights(getattr(each, "ds_tensor", each) for each in model.parameters())
