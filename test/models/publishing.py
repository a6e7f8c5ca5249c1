"""Resumes, saves, rotates and pushes a small model through the Trainer. Nothing is downloaded."""

import os

import huggingface_hub
import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

model = GPT2LMHeadModel(GPT2Config(vocab_size=32, n_positions=8, n_embd=16, n_layer=1, n_head=2))
samples = [{"input_ids": ids, "labels": ids} for ids in torch.randint(32, (16, 8))]


def train(steps, resume):
    arguments = TrainingArguments(
        "out",
        max_steps=steps,
        save_steps=1,
        save_total_limit=2,
        push_to_hub=True,
        hub_model_id="someone/model",
        report_to="none",
        disable_tqdm=True,
        use_cpu=True,
    )
    trainer = Trainer(model, arguments, train_dataset=samples)
    trainer.train(resume_from_checkpoint=resume)
    return trainer


train(3, resume=False)
train(4, resume=True).push_to_hub()
assert sorted(name for name in os.listdir("out") if "-" in name) == ["checkpoint-3", "checkpoint-4"]
GPT2LMHeadModel.from_pretrained("out").push_to_hub("someone/other")
huggingface_hub.upload_file(path_or_fileobj=b"", path_in_repo="a", repo_id="someone/third")
