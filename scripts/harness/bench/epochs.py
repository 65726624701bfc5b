"""Shuffled epochs over four times the cache: shardfs, and the loaders that are built for that."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

from harness.bench import epoch_data
from harness.bench.contenders import DATASETS, LITDATA, MOSAIC, OURS, WEBDATASET, is_ours
from harness.bench.corpus import Corpus, stored_size
from harness.bench.indexing import index_once
from harness.bench.readers import SEED, Job
from harness.bench.runs import Run
from harness.bench.workers import Reader
from harness.servers import BUCKET

SEVERAL = 4
# The cache that shardfs asks for, for each reader that has windows of its own.
WINDOWS_IN_CACHE = 4

RESHARDED = f"{OURS}, webdataset on resharded/"
JSON_LINES = f"{OURS}, json.loads on resharded/"
GENERATOR = f"{OURS}, datasets on resharded/"
STREAMED = f"{OURS}, streamed/"
PACKAGE = f"{OURS}, epoch() in a DataLoader"


@dataclass(frozen=True)
class Way:
    reader: Reader
    # The folder of the series that it reads, if it uses the mount.
    order: str = ""
    files: tuple[str, ...] = ()


@dataclass(frozen=True)
class Data:
    title: str
    corpus: Corpus
    series: str
    cache_mib: int
    # By contender.
    ways: Mapping[str, Way]


IMAGES = Data(
    "image Parquet",
    epoch_data.image_tables,
    "train.parquet",
    512,
    {
        RESHARDED: Way(Reader("with_webdataset.resharded"), "resharded", ("image.jpg", "row.json")),
        STREAMED: Way(Reader("plain.positions"), "streamed", ("image.jpg", "row.json")),
        PACKAGE: Way(Reader("with_shardfs.epoch"), files=("image.jpg", "row.json")),
        DATASETS: Way(Reader("with_datasets.images")),
    },
)
TEXT = Data(
    "text Parquet",
    epoch_data.text_tables,
    "train.parquet",
    512,
    {
        JSON_LINES: Way(Reader("plain.json_lines"), "resharded"),
        GENERATOR: Way(Reader("with_datasets.from_generator"), "resharded"),
        DATASETS: Way(Reader("with_datasets.texts")),
    },
)
TARS = Data(
    "tars",
    epoch_data.image_tars,
    "train.tar",
    512,
    {
        RESHARDED: Way(Reader("with_webdataset.resharded"), "resharded", ("jpg", "json")),
        STREAMED: Way(Reader("plain.positions"), "streamed", ("sample.jpg", "sample.json")),
        PACKAGE: Way(Reader("with_shardfs.epoch"), files=("sample.jpg", "sample.json")),
        WEBDATASET: Way(Reader("with_webdataset.from_server"), files=("jpg", "json")),
    },
)
# These have the tars' samples, and so share their row.
CHUNKS = Data(
    TARS.title,
    epoch_data.image_chunks,
    "",
    TARS.cache_mib,
    {LITDATA: Way(Reader("with_litdata.images"))},
)
MDS = Data(
    TARS.title,
    epoch_data.image_mds,
    "",
    TARS.cache_mib,
    {MOSAIC: Way(Reader("with_mosaic.images"))},
)


@dataclass(frozen=True)
class Epoch:
    data: Data
    workers: int = 1
    # A larger corpus is read only as far as this.
    share: float = 1

    def play(self, run: Run) -> None:
        data, way = self.data, self.data.ways[run.mount.name]
        bucket, key = run.local.root, data.corpus.key
        expected, stored = epoch_data.checksums(bucket, key), stored_size(bucket / key)
        run.require_larger(stored, data.cache_mib << 20)
        job = self._job(run, way, len(expected), stored)
        if is_ours(run.mount.name):
            run.mount.stop()
            run.mount.prefix = key
            if data.series.endswith(".tar"):
                job = replace(job, index_url=f"s3://{BUCKET}/{index_once(run, key)}")
            if way.order:
                run.mount.start()

        readers = "1 reader" if self.workers == 1 else f"{self.workers} readers"
        with (
            way.reader.started(job, run.mount.home, run.mount.build) as read,
            run.timed(f"shuffled epoch, {data.title}, {readers}", "samples/s") as measurement,
        ):
            found = read()
            measurement.amount = len(found)
        measurement.bytes_needed = stored * len(found) // len(expected)
        # With hard links, a sample is due once for each copy of its shard.
        surplus = Counter(found.tolist()) - Counter(expected.tolist())
        run.check([len(found) >= job.samples, surplus.total()], [True, 0])

    def _job(self, run: Run, way: Way, samples: int, stored: int) -> Job:
        key, cache_mib = self.data.corpus.key, self.data.cache_mib
        # Only the workers of a mount's streamed/ share their windows.
        has_own = way.order == "resharded" or run.mount.name == PACKAGE
        apart = self.workers if has_own else 1
        window_mib = cache_mib // WINDOWS_IN_CACHE // apart
        source, urls = f"s3://{BUCKET}/{key}", []
        if way.order:
            order = f"{way.order}/{SEED}-{window_mib}M"
            source = str(run.mount.root / "datasets" / self.data.series / order)
        elif run.mount.name == WEBDATASET:
            sign = run.server.client.generate_presigned_url
            for shard in sorted(run.local.file(key).iterdir()):
                urls.append(sign("get_object", {"Bucket": BUCKET, "Key": f"{key}/{shard.name}"}))
        return Job(
            source=source,
            endpoint=run.server.url,
            urls=tuple(urls),
            files=way.files,
            samples=round(samples * self.share),
            workers=self.workers,
            cache_dir=str(run.mount.home / "cache"),
            cache_bytes=cache_mib << 20,
            series=self.data.series,
            window=f"{window_mib}M",
            window_samples=samples * (window_mib << 20) // stored,
        )
