"""The sizes that bounds on traffic are made of, and ways to count the server's requests."""

import itertools

# The cache's unit. A request is widened to whole blocks at both ends.
BLOCK = 4096
# The kernel's window for read-ahead, and what it reads around a page fault.
KERNEL_WINDOW = 128 * 1024


def in_blocks(size):
    """The most that a range of `size` bytes costs, wherever it starts."""
    return (size + 2 * BLOCK - 2) // BLOCK * BLOCK


def total(gets):
    return sum(get.bytes for get in gets)


def distinct(gets):
    """Of those with the same range, the one that got furthest."""
    by_range = {(get.key, get.range): get for get in sorted(gets, key=lambda get: get.bytes)}
    return list(by_range.values())


def without_hedges(gets, mount):
    """A hedge repeats a slow request exactly, so a busy machine adds some to any count."""
    unique = distinct(gets)
    assert len(gets) - len(unique) <= mount.stats()["hedged_requests"]
    return unique


def take_bytes(server, mount):
    """What the server has sent since its log was last taken, with no hedges."""
    return total(without_hedges(server.take_gets(), mount))


def sent_so_far(server):
    """The same for a condition to wait on, since it leaves the log as it is."""
    return total(distinct(server.peek_gets()))


def assert_no_byte_twice(gets, mount):
    spans = (get.range.removeprefix("bytes=").split("-") for get in without_hedges(gets, mount))
    ranges = sorted(tuple(map(int, span)) for span in spans)
    assert all(first[1] < second[0] for first, second in itertools.pairwise(ranges))
