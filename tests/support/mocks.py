"""Answers for a mock server, which then plays a bucket or a web server."""

import base64
import zlib

from harness.mock_server import ranged

PAGE = 1000
# Of Azure's emulator.
ACCOUNT, KEY = "loopback", base64.b64encode(b"a key for the emulator").decode()
BY_KEY = {"AZURE_STORAGE_ACCOUNT": ACCOUNT, "AZURE_STORAGE_KEY": KEY}


def refusal(status, code, message="", **headers):
    return status, f"<Error><Code>{code}</Code><Message>{message}</Message></Error>", headers


def website(files):
    """Serves `files` by their paths. They may change meanwhile."""

    def answer(call):
        if (content := files.get(call.path[1:])) is None:
            return 404, "no such page"
        return ranged(call, content, etag=f'"{zlib.crc32(content)}"')

    return answer


def bucket(objects, refuse=lambda call: None):
    """Answers as S3 does for a flat bucket, unless `refuse` gives another answer."""
    keys = sorted(objects)

    def answer(call):
        if refused := refuse(call):
            return refused
        if call.method == "PUT":
            return 200, ""
        if "list-type" in call.query:
            return 200, listing(call.query["prefix"], int(call.query.get("continuation-token", 0)))
        if (content := objects.get(call.path.split("/", 2)[2])) is None:
            return refusal(404, "NoSuchKey")
        return ranged(call, content, etag='"e"')

    def listing(prefix, start):
        found = [key for key in keys if key.startswith(prefix)] if prefix else keys
        entries = "".join(
            f"<Contents><Key>{key}</Key><Size>{len(objects[key])}</Size><ETag>e</ETag>"
            "<LastModified>2024-01-01T00:00:00Z</LastModified></Contents>"
            for key in found[start : start + PAGE]
        )
        return (
            f"<ListBucketResult><IsTruncated>{str(start + PAGE < len(found)).lower()}</IsTruncated>"
            f"<NextContinuationToken>{start + PAGE}</NextContinuationToken>"
            f"{entries}</ListBucketResult>"
        )

    return answer
