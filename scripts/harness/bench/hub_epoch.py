"""The same shuffled epoch from a mock of the Hugging Face Hub, whose links lead to the server."""

import hashlib
import time

from harness.bench import epochs
from harness.bench.contenders import OURS
from harness.bench.runs import Run
from harness.hub import REPOSITORY, File, Hub
from harness.mock_server import Answer, Call, serving
from harness.servers import BUCKET

CONTENDER = f"{OURS}, webdataset on resharded/ of hf://"
DATA = epochs.Data(
    epochs.IMAGES.title,
    epochs.IMAGES.corpus,
    epochs.IMAGES.series,
    epochs.IMAGES.cache_mib,
    {CONTENDER: epochs.IMAGES.ways[epochs.RESHARDED]},
)
HUB_SECONDS = 0.1
# What the Hub allows a user with no token in five minutes.
LIMITS = {"api": 500, "resolvers": 3000}


def play(run: Run) -> None:
    key, sign = DATA.corpus.key, run.server.client.generate_presigned_url
    hub = Hub(
        lambda path, *_: sign("get_object", {"Bucket": BUCKET, "Key": path}),
        remaining=dict(LIMITS),
    )
    sizes = {f"{key}/{it.name}": it.stat().st_size for it in run.local.file(key).iterdir()}
    hub.commit(
        {
            path: File(size, hashlib.sha256(path.encode()).hexdigest())
            for path, size in sizes.items()
        }
    )

    def answer(call: Call) -> Answer:
        time.sleep(HUB_SECONDS)
        return hub.answer(call)

    with serving(answer) as mock:
        hub.url = run.mount.variables["HF_ENDPOINT"] = mock.url
        run.mount.source = f"hf://datasets/{REPOSITORY}"
        epochs.Epoch(DATA).play(run)
    with run.timed(f"requests to the Hub, epoch of {len(sizes)} shards", "requests") as requests:
        requests.value = hub.counts.total()
