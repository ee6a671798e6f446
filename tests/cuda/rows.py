"""Lengths that meet each edge of the CUDA kernels' tiles, and loops over rows to compare with."""

import itertools
import math

import numpy as np

ITEMS, THREADS = 15, 256


def tile_sizes(features):
    """The slots in a warp, how far a cut may move, and the steps between two cuts."""
    runs = THREADS // min(32, 2 ** (math.prod(features) - 1).bit_length())
    return runs * ITEMS // 8, runs, runs * (ITEMS - 1)


def layouts(features=()):
    """`(capacity, offsets)`, with several layouts in the rows of `offsets`, to share a program."""
    warp, slack, step = tile_sizes(features)
    rng, around = np.random.default_rng(0), np.array([-1, 0, 1])
    found = [
        [],
        [*range(33), *(warp + around), *(2 * warp + around)],
        [*(step + around)],
        [*(step + slack + around)],
        [2, 4 * step, 0, 1],
        [1] * (step + 9),
        [5, *[0] * (step + 7), step, 0, 0, 3],
        rng.geometric(3 / step, 8) * rng.integers(0, 2, 8),
        # A row that ends at a cut, and one that starts just where a cut may move back to.
        *([step + i, 3, 2 * step - 4] for i in (-2, -1, 0, 1)),
        *([step - slack - 1 + i, step + slack, step] for i in around),
    ]
    rows, capacity = max(map(len, found)) + 1, int(max(map(sum, found)))
    # The empty rows that make up the number come last, but for one layout.
    lengths = [np.pad(np.int32(x), (0, rows - len(x))) for x in found]
    lengths.append(np.roll(lengths[4], -4))
    return capacity, np.pad(np.cumsum(lengths, 1, np.int32), ((0, 0), (1, 0)))


def spoil_padding(x, offsets):
    x = x.copy()
    x[offsets[-1] :] = np.nan if x.dtype.kind in "fV" else 1 if x.dtype == bool else 2**31 - 1
    return x


def per_row(f, offsets, *arrays):
    """`f` of each row, in float64."""
    arrays = [np.asarray(x).astype(np.float64) for x in arrays]
    with np.errstate(all="ignore"):
        empty = f(*(x[:0] for x in arrays))
        pairs = itertools.pairwise(offsets.tolist())
        return np.array([f(*(x[a:b] for x in arrays)) if a < b else empty for a, b in pairs])


def per_slot(f, offsets, *arrays):
    """`f` of each row that has elements, in float64, with zeros in the padding."""
    arrays = [np.asarray(x).astype(np.float64) for x in arrays]
    out = np.zeros_like(arrays[0])
    with np.errstate(all="ignore"):
        for a, b in itertools.pairwise(offsets.tolist()):
            if a < b:
                out[a:b] = f(*(x[a:b] for x in arrays))
    return out
