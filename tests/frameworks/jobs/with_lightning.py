"""Fits under Lightning's own launcher, which starts the second rank inside the first `fit`."""

import lightning
import torch
from common import FOLDER, collate, epoch, outcome, report
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader


class Counter(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer, self.epochs, self.validations = torch.nn.Linear(1, 1), {}, 0

    def training_step(self, batch):
        self.epochs.setdefault(self.current_epoch, []).extend(batch["ids"].tolist())
        return self.layer(batch["ids"][:, None].float()).mean() * 0

    def validation_step(self, _):
        self.validations += 1

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


class Wrapper(torch.utils.data.IterableDataset):
    def __iter__(self):
        yield from epoch()


def fit(loader, checkpoint=None, callbacks=(), epochs=1, **options):
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=2,
        strategy="ddp",
        max_epochs=epochs,
        callbacks=list(callbacks),
        enable_checkpointing=bool(callbacks),
        num_sanity_val_steps=0,
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        **options,
    )
    trainer.fit(model := Counter(), loader, [0], ckpt_path=checkpoint, weights_only=False)
    return {"epochs": list(model.epochs.values()), "validations": model.validations}


def resume(kind, workers):
    """From the middle of the first epoch, from its last step, and from its end."""
    folder = FOLDER / f"{kind.__name__} {workers}"
    every = {"save_top_k": -1, "dirpath": folder}
    steps = ModelCheckpoint(filename="{step}", every_n_train_steps=1, **every)
    ends = ModelCheckpoint(filename="end", save_on_train_epoch_end=True, **every)

    def loader():
        return kind(epoch(), 30, num_workers=workers, collate_fn=collate)

    seen = {"whole": fit(loader(), callbacks=[steps, ends])}
    for name, file in {"middle": "step=3", "last": f"step={len(loader())}", "end": "end"}.items():
        seen[name] = outcome(fit, loader(), folder / f"{file}.ckpt", epochs=2)
    return seen


if __name__ == "__main__":
    # Made before any rank exists.
    first = DataLoader(epoch(), 16, num_workers=3, collate_fn=collate)
    seen = {
        "workers": fit(first),
        "drop_last": fit(
            DataLoader(epoch(), 16, num_workers=3, drop_last=True, collate_fn=collate)
        ),
        "stateful": resume(StatefulDataLoader, 0),
        "stateful with workers": resume(StatefulDataLoader, 2),
        "plain": resume(DataLoader, 0),
    }
    middle, wrapped = (
        FOLDER / "DataLoader 0/step=3.ckpt",
        DataLoader(Wrapper(), 30, collate_fn=collate),
    )
    seen["wrapped"] = outcome(fit, wrapped, middle, limit_train_batches=5)
    report(torch.distributed.get_rank(), seen)
