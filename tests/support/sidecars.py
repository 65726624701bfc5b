"""Other tools' indexes of a tar, written from the members that tarfile lists."""

import json

import numpy as np

from harness.writers import write_file

SIDECAR_FORMS = {
    "tabs": lambda m: f"{m.name}\t{m.offset_data}\t{m.size}\n",
    "commas and CRLF": lambda m: f"{m.name},{m.offset_data},{m.size}\r\n",
    "quoted": lambda m: f'"{m.name}";"{m.offset_data}";"{m.size}"\n',
    "aligned": lambda m: f"{m.name:<30} {m.offset_data:>12} {m.size:>8}\n",
    "first headers": lambda m: f"{m.name} {m.offset} {m.size}\n",
    "last headers": lambda m: f"{m.name} {m.offset_data - 512} {m.size}\n",
}


def write_lines(path, lines):
    write_file(path, "".join(" ".join(map(str, line)) + "\n" for line in lines).encode())


def dali(found, shift=0):
    samples = [found[first : first + 2] for first in range(0, len(found), 2)]
    lines = [
        " ".join(f"{m.name.split('.')[1]} {m.offset_data - shift} {m.size} {m.name}" for m in own)
        for own in samples
    ]
    return "\n".join([f"v1.2 {len(samples)}", *lines, ""]).encode()


def hfutils(found):
    files = {m.name: {"offset": m.offset_data, "size": m.size, "sha256": ""} for m in found}
    return json.dumps({"filesize": 0, "hash": "", "files": files}, indent=4).encode()


def energon(found):
    end = found[-1].offset_data + 512
    return np.array([*(member.offset for member in found[::2]), end], "<u8").tobytes()


def nameless_dali(found):
    lines = [f"{m.name.split('.')[1]} {m.offset_data} {m.size}" for m in found]
    return "\n".join([f"v1.1 {len(lines)}", *lines]).encode()
