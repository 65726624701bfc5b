"""Each table format's own library, asked for a table's number of rows."""

import deltalake
import lance
from pyiceberg.io.pyarrow import PyArrowFileIO
from pyiceberg.table import StaticTable

from harness.bench.readers import Job
from harness.servers import ACCESS_KEY, REGION, SECRET_KEY


def _store(job: Job) -> dict[str, str]:
    return {
        "aws_endpoint": job.endpoint,
        "aws_region": REGION,
        "aws_access_key_id": ACCESS_KEY,
        "aws_secret_access_key": SECRET_KEY,
        "allow_http": "true",
    }


def count_delta(job: Job) -> list[int]:
    return [deltalake.DeltaTable(job.source, storage_options=_store(job)).count()]


def count_iceberg(job: Job) -> list[int]:
    """Takes the current metadata file, which a catalog would name."""
    properties = {
        "py-io-impl": f"{PyArrowFileIO.__module__}.{PyArrowFileIO.__name__}",
        "s3.endpoint": job.endpoint,
        "s3.region": REGION,
        "s3.access-key-id": ACCESS_KEY,
        "s3.secret-access-key": SECRET_KEY,
    }
    return [StaticTable.from_metadata(job.urls[0], properties).scan().count()]


def count_lance(job: Job) -> list[int]:
    return [lance.dataset(job.source, storage_options=_store(job)).count_rows()]
