"""Trains with Lightning's DDP, which starts the second rank itself."""

import sys

import lightning
import torch
from lightning.pytorch.loggers import Logger

from model import STEPS, Writer, loss_of, print_weights


class Training(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = Writer()

    def training_step(self, _, step):
        loss = loss_of(self.model, step, self.global_rank)
        self.log("loss", loss, sync_dist=True, batch_size=1)
        return loss

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), 1e-3)


class Status(Logger, lightning.Callback):
    name = version = "status"

    def log_hyperparams(self, params):
        pass

    def log_metrics(self, metrics, step):
        pass

    def finalize(self, status):
        sys.stderr.write(f"finalized {status}\n")

    def on_exception(self, trainer, module, exception):
        sys.stderr.write("on_exception\n")


training, status = Training(), Status()
trainer = lightning.Trainer(
    accelerator="cpu",
    devices=2,
    strategy="ddp",
    max_epochs=1,
    logger=status,
    callbacks=[status],
    enable_checkpointing=False,
    enable_progress_bar=False,
)
trainer.fit(training, torch.utils.data.DataLoader(range(2 * STEPS)))
print_weights(training.parameters())
