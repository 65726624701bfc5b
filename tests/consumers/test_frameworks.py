"""Training frameworks, unmodified, on both sides of a mount. scripts/test-consumers runs these."""

import dataclasses
import itertools
import runpy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from datatrove.pipeline.tokens.tokenizer import TokenizedFile
from megatron.core.datasets.blended_megatron_dataset_builder import BlendedMegatronDatasetBuilder
from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig
from megatron.core.datasets.indexed_dataset import IndexedDataset, IndexedDatasetBuilder

from harness import PROJECT, writers


@pytest.fixture
def documents():
    random = np.random.default_rng(0)
    return [random.integers(1, 50_000, size).tolist() for size in random.integers(1, 900, 600)]


def write_megatron(prefix, documents, dtype):
    builder = IndexedDatasetBuilder(f"{prefix}.bin", dtype)
    for document in documents:
        builder.add_document(np.array(document), [len(document)])
    builder.finalize(f"{prefix}.idx")
    return prefix


def gpt_dataset(prefix, cache):
    config = GPTDatasetConfig(
        random_seed=0,
        sequence_length=128,
        blend=([str(prefix)], None),
        split="1,0,0",
        path_to_cache=str(cache),
        tokenizer=SimpleNamespace(eod=0, vocab_size=50_000, unique_identifiers={}),
        reset_position_ids=False,
        reset_attention_mask=False,
        eod_mask_loss=False,
    )
    return BlendedMegatronDatasetBuilder(GPTDataset, [500, 0, 0], lambda: True, config).build()[0]


def test_megatron_trains_on_parquet_as_on_its_own_files(dataset, documents):
    for shard in range(3):
        columns = {"input_ids": documents[200 * shard : 200 * (shard + 1)]}
        writers.write_table(dataset / f"train-{shard}.parquet", columns, row_group_size=64)
    own = write_megatron(dataset.home / "own", documents, np.uint16)
    prefix = dataset.mount() / "tokens/train.parquet/tokens.uint16"

    indexed = IndexedDataset(str(prefix))
    assert [indexed[number].tolist() for number in range(len(indexed))] == documents
    found, expected = (
        gpt_dataset(path, dataset.home / path.name[:3] / "cache") for path in [prefix, own]
    )
    batches = torch.utils.data.DataLoader(found, batch_size=32, num_workers=2)
    assert len(expected) >= 500
    assert torch.equal(
        torch.cat([batch["tokens"] for batch in batches]),
        torch.stack([expected[number]["tokens"] for number in range(len(expected))]),
    )


def test_megatrons_own_shards_join_into_what_it_would_have_written(dataset, documents):
    write_megatron(dataset / "part_0", documents[:100], np.int32)
    write_megatron(dataset / "part_1", documents[100:], np.int32)
    own = write_megatron(dataset.home / "own", documents, np.int32)
    series = dataset.mount() / "tokens/part.bin"
    for suffix in [".bin", ".idx"]:
        assert (series / f"tokens.int32{suffix}").read_bytes() == own.with_suffix(
            suffix
        ).read_bytes()


@pytest.mark.parametrize(("token_size", "dtype"), [(2, "uint16"), (4, "uint32")])
def test_megatron_reads_what_datatrove_wrote(dataset, documents, token_size, dtype):
    options = {"save_final_metadata": True, "token_size": token_size}
    file = TokenizedFile(str(dataset.folder), "000_text.ds", **options)
    for document in documents:
        file.write(document, None)
    file.close()
    indexed = IndexedDataset(str(dataset.mount() / f"tokens/text.ds/tokens.{dtype}"))
    assert [indexed[number].tolist() for number in range(len(indexed))] == documents


def test_a_dataloader_with_workers_reads_audio_rows(dataset):
    tones = [writers.tone(200 + row, 1) for row in range(100)]
    audio = [{"bytes": writers.wav(tone), "path": "a.wav"} for tone in tones]
    writers.write_table(dataset / "t.parquet", {"audio": audio, "text": list(map(str, range(100)))})
    example = runpy.run_path(str(PROJECT / "examples/audio_rows.py"))
    rows = example["AudioRows"](dataset.mount() / "samples/t.parquet")
    context = {"num_workers": 2, "multiprocessing_context": "fork"}
    loader = torch.utils.data.DataLoader(rows, batch_size=None, shuffle=True, **context)
    found = {int(text): bytes(frames) for frames, text in loader}
    assert found == {row: tone.tobytes() for row, tone in enumerate(tones)}


def test_the_resumable_epoch_covers_every_sample_once(dataset):
    for shard in range(2):
        writers.write_shard(
            dataset / f"s-{shard}.tar", writers.image_samples(0, 75, 99, 75 * shard)
        )
    example = runpy.run_path(str(PROJECT / "examples/resumable_epoch.py"))
    checkpoint, keys = example["State"].start(dataset.mount() / "datasets/s.tar", seed=4), []
    for ranks, steps in [(2, 3), (3, None)]:
        states = [dataclasses.replace(checkpoint) for _ in range(ranks)]
        for rank, state in enumerate(states):
            for batch in itertools.islice(example["batches"](state, rank, ranks, size=8), steps):
                keys += batch["key"]
        checkpoint = states[0]
    assert sorted(keys) == [f"{number:06}" for number in range(150)] != keys
