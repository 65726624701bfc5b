"""The manual's permutation, to know which samples `shuffled/` has to give."""

MASK = 2**64 - 1


def _mix(value: int) -> int:
    value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9 & MASK
    value = (value ^ value >> 27) * 0x94D049BB133111EB & MASK
    return value ^ value >> 31


def sample_at(position: int, count: int, seed: int) -> int:
    size = 1 << max(4, ((count - 1).bit_length() + 1) // 2)
    while True:
        left, right = divmod(position, size)
        for step in range(1, 9):
            key = _mix(_mix(seed) + step * 0x9E3779B97F4A7C15 & MASK)
            left, right = right, left ^ _mix(key ^ right) % size
        position = left * size + right
        if position < count:
            return position
