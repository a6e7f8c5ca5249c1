"""Fine-tunes pretrained models through the Trainer, on padded batches, with checkpointing.

RUNS names the runs to offer, each a model and perhaps the pass of a fault: `gpt t5_forward`.
"""

import os
import tempfile
from functools import partial

import torch
import transformers
from torch import nn
from transformers import AutoTokenizer, Trainer, TrainerCallback, TrainingArguments

TEXTS = [
    "The ferry left at dawn.",
    "Nobody at the harbour could say when the fog would lift, or whether it ever had.",
    "Rain again.",
    "She counted the gulls twice, and came to a different number each time.",
]
MODELS = {
    "gpt": ("distilbert/distilgpt2", transformers.GPT2LMHeadModel, "transformer.h.2"),
    "bert": (
        "distilbert/distilbert-base-uncased",
        transformers.DistilBertForSequenceClassification,
        "distilbert.transformer.layer.2",
    ),
    "t5": ("google-t5/t5-small", transformers.T5ForConditionalGeneration, "encoder.block.2"),
}
STEPS, FAULTY_STEP = 5, 4


class Adapter(nn.Module):
    """Stands after one block, and does nothing until it is given a fault."""

    fault = None

    def forward(self, _block, _inputs, output):
        x = output[0] if isinstance(output, tuple) else output
        if self.fault == "forward":
            x = x + 1e-3 * x.log()  # logs
        if self.fault == "backward":
            x = x + 1e-3 * (x - x.amin()).sqrt()  # roots
        return (x, *output[1:]) if isinstance(output, tuple) else x


class Plant(TrainerCallback):
    def __init__(self, adapter, fault):
        self.adapter, self.fault = adapter, fault

    def on_step_begin(self, args, state, control, **_):
        self.adapter.fault = self.fault if state.global_step == FAULTY_STEP else None


def collator(kind, tokenizer):
    def collate(texts):
        batch = tokenizer(texts, padding=True, return_tensors="pt")
        ids = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
        labels = torch.tensor([len(text) % 2 for text in texts]) if kind == "bert" else ids
        return {name: batch[name] for name in ("input_ids", "attention_mask")} | {"labels": labels}

    return collate


def finetune(kind, fault=None):
    name, model_class, block = MODELS[kind]
    tokenizer = AutoTokenizer.from_pretrained(
        name, padding_side="left" if kind == "gpt" else "right"
    )
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    model = model_class.from_pretrained(name)
    adapter = Adapter()
    model.get_submodule(block).register_forward_hook(adapter)
    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(
            folder,
            max_steps=STEPS,
            per_device_train_batch_size=3,
            gradient_checkpointing=True,
            optim="sgd",
            remove_unused_columns=False,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
            use_cpu=not torch.cuda.is_available(),
        )
        Trainer(
            model,
            arguments,
            collator(kind, tokenizer),
            train_dataset=TEXTS * 3,
            callbacks=[Plant(adapter, fault)],
        ).train()  # trains


for run in os.environ["RUNS"].split():
    kind, _, fault = run.partition("_")
    globals()[f"{'faulty' if fault else 'healthy'}_{run}"] = partial(finetune, kind, fault)
