"""Loading data.

The conversions take 4 million float32 in rows of 1 to 100. The last line compares the peak memory
of reading a whole Parquet file in batches with that of reading a tenth of it.
"""

import multiprocessing
import re
import resource
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import ragged
from ragged import Ragged

from ..data import draw_lengths
from ..timing import Race, Result


def peak_megabytes() -> float:
    status = Path("/proc/self/status")
    if status.exists():  # On Linux, ru_maxrss starts at the parent's.
        return int(re.findall(r"VmHWM:\s*(\d+)", status.read_text())[0]) / 1e3
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def read_epoch(path: Path) -> float:
    """The peak memory of a process that takes one shuffled pass over the file."""
    file = pq.ParquetFile(path)
    groups = (Ragged.from_arrow(file.read_row_group(i)["x"]) for i in range(file.num_row_groups))
    batches = ragged.batches(groups, num_rows=2048, capacity=65_536, key=jax.random.key(0))
    seen = sum(np.count_nonzero(np.asarray(rows) != ragged.NO_ROW) for _, rows in batches)
    assert seen == file.metadata.num_rows
    return peak_megabytes()


def memory(group: pa.Array, groups: int) -> float:
    table = pa.table({"x": group})
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "rows.parquet"
        with pq.ParquetWriter(path, table.schema, compression="none", use_dictionary=False) as file:
            for _ in range(groups):
                file.write_table(table)
        with multiprocessing.get_context("spawn").Pool(1) as fresh:
            return fresh.apply(read_epoch, (path,))


def draw(size: int) -> pa.ListArray:
    values = np.random.default_rng(1).random(size, np.float32)
    offsets = np.cumsum([0, *draw_lengths("hist", size)], dtype=np.int32)
    return pa.ListArray.from_arrays(offsets, values)


def transfer(array: pa.ListArray) -> tuple[Any, Any]:
    return jax.device_put(array.values.to_numpy()), jax.device_put(array.offsets.to_numpy())


def run(race: Race) -> Iterator[Result]:
    array = draw(race.size(4_000_000))
    # A CPU device shares a buffer that is aligned, as Arrow's own are, and copies any other.
    own = pa.concat_arrays([array])
    for data, x in {"buffers of Arrow": own, "buffers of NumPy": array}.items():
        peers = {"bare transfer": lambda x=x: transfer(x)}
        yield race("from_arrow", data, lambda x=x: Ragged.from_arrow(x), peers, 0.5)

    rng = np.random.default_rng(0)
    rows = [rng.random(n, np.float32) for n in rng.integers(1, 101, race.size(100_000))]
    peers = {"concatenate and transfer": lambda: jax.device_put(np.concatenate(rows))}
    label = f"{len(rows):,} NumPy rows"
    yield race("from_rows", label, lambda: Ragged.from_rows(rows).values, peers, 1 / 3)

    group = draw(race.size(1_000_000))
    short, long = memory(group, 10), memory(group, 100)
    data = f"Parquet, {100 * group.nbytes / 1e6:.0f} MB"
    yield Result("peak memory of batches", data, "a tenth of the file", short, long, 0.9, "MB")
