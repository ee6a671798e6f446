"""Functions of arrays and offsets, with their derivatives. Nothing here sees a `Ragged`.

`rules/` declares each kernel. `portable/` computes it in plain JAX, `cpu/` in C++, and `cuda/` on
an NVIDIA GPU. These words recur throughout:

- A *slot* is one place along the first axis of the values, and *features* are the other axes.
  Row `i` lies in the slots from `offsets[i]` up to `offsets[i + 1]`.
- The *padding* is the slots after the last row. The *capacity* counts all slots.
- A *member* is one entry of a `vmap`'s batch. The members *share* an array that is not mapped.
- A *form* is one implementation of a kernel. The *portable* form is plain JAX. A *tuned* form calls
  a *handler*, which is a compiled function that XLA knows by name.
"""

from .arrays import (
    AnyArray,
    Offsets,
    Op,
    PerRow,
    RowTree,
    Slots,
    SlotTree,
    cast,
    ceil_div,
    expand,
    hide_constant,
    in_shard_map,
    is_key,
    is_staging,
    is_static,
    is_traced,
    mapped_like,
    masked,
    masked_tree,
    resize,
    take,
    take_tree,
    valid,
    wide_dtype,
    with_wide_gradient,
    zeros_like_result,
)
from .config import backend, checks_enabled, options
from .partition import vary, varying_axes
from .portable.by_id import num_partial_sums
from .portable.gather_sum import Indices, Table
from .portable.reduce import identity
from .portable.sort import RankMethod
from .portable.tiles import num_tiles
from .primitives import linear_stop_gradient, stop_gradient_unless
from .provenance import INLINE_EARLY
from .rules.attention import attention
from .rules.by_id import sum_by_id, take_by_id
from .rules.check import CheckGroup, runtime_check
from .rules.fill_forward import fill_forward
from .rules.gather_sum import HALVES, gather_sum, index_range
from .rules.matmul import matmul, outer_sum
from .rules.padding import zero_padding
from .rules.recurrence import recurrence
from .rules.reduce import broadcast, deviation, find, reduce
from .rules.sample import distribution, first_slot_above
from .rules.scan import lengths_to_offsets, scan
from .rules.shift import shift
from .rules.softmax import logsumexp, softmax
from .rules.sort import differs_from_previous, order, rank, sort
from .rules.sources import (
    combination_slots,
    copy_runs,
    copy_slots,
    kept_slots,
    look_up,
    run_sources,
)
from .rules.tiles import resize_rows
from .rules.windows import WindowOp, reduce_windows, window_sizes
from .target import by_platform
from .wrapped import out_of_range_ok

__all__ = [
    "HALVES",
    "INLINE_EARLY",
    "AnyArray",
    "CheckGroup",
    "Indices",
    "Offsets",
    "Op",
    "PerRow",
    "RankMethod",
    "RowTree",
    "SlotTree",
    "Slots",
    "Table",
    "WindowOp",
    "attention",
    "backend",
    "broadcast",
    "by_platform",
    "cast",
    "ceil_div",
    "checks_enabled",
    "combination_slots",
    "copy_runs",
    "copy_slots",
    "deviation",
    "differs_from_previous",
    "distribution",
    "expand",
    "fill_forward",
    "find",
    "first_slot_above",
    "gather_sum",
    "hide_constant",
    "identity",
    "in_shard_map",
    "index_range",
    "is_key",
    "is_staging",
    "is_static",
    "is_traced",
    "kept_slots",
    "lengths_to_offsets",
    "linear_stop_gradient",
    "logsumexp",
    "look_up",
    "mapped_like",
    "masked",
    "masked_tree",
    "matmul",
    "num_partial_sums",
    "num_tiles",
    "options",
    "order",
    "out_of_range_ok",
    "outer_sum",
    "rank",
    "recurrence",
    "reduce",
    "reduce_windows",
    "resize",
    "resize_rows",
    "run_sources",
    "runtime_check",
    "scan",
    "shift",
    "softmax",
    "sort",
    "stop_gradient_unless",
    "sum_by_id",
    "take",
    "take_by_id",
    "take_tree",
    "valid",
    "vary",
    "varying_axes",
    "wide_dtype",
    "window_sizes",
    "with_wide_gradient",
    "zero_padding",
    "zeros_like_result",
]
