"""One worker. It imports its library and then waits, so that imports are not timed."""

import importlib
import json
import os
import sys
from array import array
from dataclasses import asdict

from harness.bench.readers import STOPWATCH, Job


def main() -> None:
    module, function = sys.argv[1].split(".")
    # What a library prints must not get into the results.
    with open(os.dup(1), "wb") as results:
        os.dup2(2, 1)
        read = getattr(importlib.import_module(f"harness.bench.readers.{module}"), function)
        results.write(b"ready\n")
        results.flush()
        job = Job(**json.loads(sys.stdin.readline()))
        STOPWATCH.restart()
        numbers = array("Q", read(job))
        usage = json.dumps(asdict(STOPWATCH.usage()))
        results.write(f"{usage}\n{len(numbers)}\n".encode() + numbers.tobytes())


if __name__ == "__main__":
    main()
