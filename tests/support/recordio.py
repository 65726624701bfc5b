"""Writes RecordIO with MXNet's own library."""

import struct
import subprocess
import sys

from harness import TARGET

# In a process of its own, since the library starts threads and handles forks.
WRITER = """
import ctypes, sys
mxnet, writer, offset = ctypes.CDLL(sys.argv[1]), ctypes.c_void_p(), ctypes.c_size_t()
assert mxnet.MXRecordIOWriterCreate(sys.argv[2].encode(), ctypes.byref(writer)) == 0
for key, record in enumerate(map(bytes.fromhex, sys.stdin)):
    assert mxnet.MXRecordIOWriterTell(writer, ctypes.byref(offset)) == 0
    print(f"{key}\\t{offset.value}")
    assert mxnet.MXRecordIOWriterWriteRecord(writer, record, ctypes.c_size_t(len(record))) == 0
assert mxnet.MXRecordIOWriterFree(writer) == 0
"""
MAGIC = struct.pack("<I", 0xCED7230A)


def write_records(path, records, has_sidecar=False):
    library = TARGET / "mxnet/mxnet/libmxnet.so"
    lines = "".join(f"{record.hex()}\n" for record in records)
    command = [sys.executable, "-c", WRITER, library, path]
    index = subprocess.run(command, input=lines, text=True, stdout=subprocess.PIPE, check=True)
    if has_sidecar:
        path.with_suffix(".idx").write_text(index.stdout)


def packed(image, label, number):
    """As `mxnet.recordio.pack` does it."""
    if isinstance(label, list):
        return struct.pack(f"<IfQQ{len(label)}f", len(label), 0, number, 0, *label) + image
    return struct.pack("<IfQQ", 0, label, number, 0) + image
