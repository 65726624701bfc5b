"""litdata, on its own format."""

from collections.abc import Iterator

from litdata import StreamingDataset
from litdata.streaming import downloader
from litdata.streaming.cache import Cache

from harness.bench.readers import SEED, Job, with_torch
from harness.servers import ACCESS_KEY, REGION, SECRET_KEY


def convert(job: Job) -> list[int]:
    """Writes the tars' samples as `litdata.optimize` does, without its processes."""
    chunks = Cache(job.cache_dir, chunk_bytes=with_torch.SHARD_BYTES)
    for index, sample in enumerate(with_torch.tar_samples(job.urls)):
        chunks[index] = sample
    chunks.done()
    chunks.merge()
    return []


def images(job: Job) -> Iterator[int]:
    # The loopback server has no TLS, and litdata has no public way to pass this to its client.
    downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True
    store = {
        "endpoint_url": job.endpoint,
        "region_name": REGION,
        "aws_access_key_id": ACCESS_KEY,
        "aws_secret_access_key": SECRET_KEY,
    }
    dataset = StreamingDataset(
        job.source,
        cache_dir=job.cache_dir,
        shuffle=True,
        drop_last=False,
        seed=SEED,
        max_cache_size=job.cache_bytes,
        storage_options=store,
    )
    return with_torch.checksums(dataset, job)
