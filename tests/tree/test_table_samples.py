import errno
import json
import os

import numpy as np
import pyarrow as pa
import pytest

from harness import writers
from harness.mounts import contents
from harness.writers import JPEG_MAGIC, write_file, write_table
from support import assert_damage, decoded_audio, fails_with, ffmpeg, names, noise

PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)
LAYOUTS = {
    "pyarrow's defaults": {},
    "small row groups": {"row_group_size": 7},
    "indexed pages": writers.as_hugging_face_stores_media(2) | {"data_page_size": 100_000},
    "indexed dictionary": {"write_page_index": True, "write_batch_size": 2},
    "version 2": {"data_page_version": "2.0", "compression": "zstd", "write_page_index": True},
}


@pytest.mark.core
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_row_has_its_cells(dataset, layout):
    tones = [writers.tone(200 + 10 * row, 2) for row in range(40)]
    audio = [{"bytes": writers.wav(tone), "path": "x.wav"} for tone in tones]
    texts = [f"row {row} 猫\n" for row in range(40)]
    write_table(dataset / "t.parquet", {"audio": audio, "text": texts}, **LAYOUTS[layout])
    table = dataset.mount() / "samples/t.parquet"

    assert np.array_equal(decoded_audio(table / "000000023/audio.wav"), tones[23])
    assert names(table) == [f"{row:09}" for row in range(40)]
    for row in range(40):
        files = contents(table / f"{row:09}")
        assert json.loads(files.pop("row.json")) == {"audio": {"path": "x.wav"}, "text": texts[row]}
        assert files == {"audio.wav": audio[row]["bytes"], "text.txt": texts[row].encode()}


@pytest.mark.core
def test_cells_are_named_by_path_magic_and_position(dataset):
    jpeg = JPEG_MAGIC + noise(50)
    columns = {
        "image": [{"bytes": jpeg, "path": None}, {"bytes": None, "path": "gone.png"}, None],
        "blob": [b"plain", PNG, None],
        "frames": [[jpeg, None, PNG], [], None],
        "pair": [{"left": PNG, "n": 1}, None, {"left": None, "n": 3}],
        "a/b": ["slash", None, ""],
        "ids": pa.array([[1, 2, 3], [], None], pa.list_(pa.int16())),
    }
    write_table(dataset / "lang=en/part=a%20b/t.parquet", columns)
    table = dataset.mount() / "samples/lang=en/part=a%20b/t.parquet"

    first = contents(table / "0")
    assert json.loads(first.pop("row.json")) == {
        "image": {"path": None},
        "pair": {"n": 1},
        "a/b": "slash",
        "ids": [1, 2, 3],
        "lang": "en",
        "part": "a b",
    }
    ids = np.load(table / "0/ids.npy")
    assert (ids.dtype, ids.tolist()) == (np.int16, [1, 2, 3])
    del first["ids.npy"]
    assert first == {
        "image.jpg": jpeg,
        "blob.bin": b"plain",
        "frames.0.jpg": jpeg,
        "frames.2.png": PNG,
        "pair.left.png": PNG,
        "a%2Fb.txt": b"slash",
    }
    assert names(table / "1") == ["blob.png", "ids.npy", "row.json"]
    assert json.loads((table / "1/row.json").read_text())["image"] == {"path": "gone.png"}
    assert names(table / "2") == ["a%2Fb.txt", "row.json"]
    assert (table / "00/image").read_bytes() == jpeg
    for absent in ["1/image", "0/image.png", "3", "-1", "x"]:
        with fails_with(errno.ENOENT):
            (table / absent).stat()


def test_a_column_cannot_take_the_name_of_row_json(dataset):
    write_table(dataset / "t.parquet", {"row": [{"bytes": b"cell", "path": "x.json"}]})
    row = dataset.mount() / "samples/t.parquet/0"
    assert contents(row) == {"row.json": b'{"row":{"path":"x.json"}}\n', "row.json~1": b"cell"}


def test_a_table_of_nothing_but_blobs_or_of_no_rows(dataset):
    write_table(dataset / "blobs.parquet", {"blob": [b"only"]})
    write_table(dataset / "000000_0", {"n": pa.array([], pa.int64())})
    samples = dataset.mount("--format", "0*_0=parquet") / "samples"
    assert contents(samples) == {
        "000000_0": None,
        "blobs.parquet": None,
        "blobs.parquet/000000000": None,
        "blobs.parquet/000000000/blob.bin": b"only",
        "blobs.parquet/000000000/row.json": b"{}\n",
    }


@pytest.mark.core
def test_a_damaged_table_fails_alone(dataset):
    texts = [noise(50, row).hex() for row in range(1000)]
    good = write_table(dataset / "good.parquet", {"text": texts}, write_page_checksum=True)
    whole = good.read_bytes()
    write_file(dataset / "cut.parquet", whole[:-100])
    write_file(dataset / "lfs.parquet", b"version https://git-lfs.github.com/spec/v1\nsize 9\n")
    write_file(dataset / "flipped.parquet", whole[:5000] + bytes([whole[5000] ^ 1]) + whole[5001:])
    mount = dataset.mount()
    samples = mount / "samples"

    for name, cause in {"cut.parquet": "ends before its footer", "lfs.parquet": "Git LFS"}.items():
        assert_damage(mount, lambda name=name: os.listdir(samples / name), name, cause)
    flipped = samples / "flipped.parquet/0/text.txt"
    assert_damage(mount, flipped.read_bytes, "flipped.parquet", "column text in row group 0")
    assert (samples / "good.parquet/999/text.txt").read_text() == texts[999]


def test_short_magic_numbers_name_media_and_nothing_else(dataset):
    sound, picture = (
        ["-f", "lavfi", "-i", "sine=d=1"],
        ["-f", "lavfi", "-i", "testsrc", "-frames", "1"],
    )
    media = {
        "bare.mp3": ffmpeg(*sound, "-id3v2_version", "0", "-f", "mp3", "-"),
        "tagged.mp3": ffmpeg(*sound, "-f", "mp3", "-"),
        "a.aac": ffmpeg(*sound, "-f", "adts", "-"),
        "b.bmp": ffmpeg(*picture, "-c", "bmp", "-f", "image2", "-"),
        "c.gif": ffmpeg(*picture, "-f", "gif", "-"),
    }
    starts = [b"BMW", b"GIFT", b"ID3 ", b"\xff\xfb\x90", b"\xff\xf1", b"\xff\x0a", b"\0\0\1\0"]
    cells = media | {f"{number}.bin": start + noise(9000) for number, start in enumerate(starts)}
    write_table(dataset / "t.parquet", {name[:-4]: [cell] for name, cell in cells.items()})
    assert names(dataset.mount() / "samples/t.parquet/0") == sorted([*cells, "row.json"])
