"""Reads epochs through Accelerate's `prepare`, and under the Hugging Face `Trainer`."""

import torch
from accelerate import Accelerator
from accelerate.data_loader import prepare_data_loader
from common import FOLDER, collate, epoch, outcome, report
from torch.utils.data import DataLoader


def read(loader):
    batches = [batch["ids"].tolist() for batch in loader]
    assert len(batches) == len(loader)
    return [one for batch in batches for one in batch]


def prepared(dispatches, samples=None, **options):
    loader = DataLoader(samples or epoch(), 8, collate_fn=collate, **options)
    return prepare_data_loader(loader, "cpu", put_on_device=True, dispatch_batches=dispatches)


class Counter(torch.nn.Linear):
    def __init__(self):
        super().__init__(1, 1)
        self.seen = []

    def forward(self, ids):
        self.seen += ids.tolist()
        return {"loss": super().forward(ids[:, None].float()).mean()}


def train():
    # Spawned workers import this file, and need none of this.
    from transformers import Trainer, TrainingArguments

    arguments = TrainingArguments(
        str(FOLDER / "trainer"),
        per_device_train_batch_size=8,
        num_train_epochs=2,
        dataloader_num_workers=2,
        dataloader_persistent_workers=True,
        remove_unused_columns=False,
        use_cpu=True,
        ddp_backend="gloo",
        save_strategy="no",
        report_to=[],
    )
    model = Counter()
    Trainer(model, arguments, data_collator=collate, train_dataset=epoch()).train()
    return model.seen


class MadeInWorker(torch.utils.data.IterableDataset):
    def __iter__(self):
        return iter(epoch())


def state_behind_prepare():
    next(iter(prepared(False, samples := epoch())))
    return samples.state_dict()


if __name__ == "__main__":
    accelerator = Accelerator(cpu=True)
    rank, spawned = accelerator.process_index, {"multiprocessing_context": "spawn"}
    seen = {
        "default": read(accelerator.prepare(DataLoader(epoch(), 8, collate_fn=collate))),
        "dispatched from workers": read(prepared(True, num_workers=3)),
        "sharded": read(prepared(False)),
        "sharded in workers": read(prepared(False, num_workers=3)),
        "sharded in a spawned worker": read(prepared(False, num_workers=1, **spawned)),
        "unprepared": read(DataLoader(epoch(), 8, collate_fn=collate)),
        "with ranks": outcome(read, prepared(False, epoch(rank=rank, world_size=2))),
        "made in a spawned worker": outcome(
            read, DataLoader(MadeInWorker(), num_workers=1, **spawned)
        ),
        "state": outcome(state_behind_prepare),
        "trainer": train(),
    }
    report(rank, seen)
