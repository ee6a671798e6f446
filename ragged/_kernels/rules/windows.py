"""Reductions over the window that ends at each element.

Each row is cut into blocks, such that a window is the end of one block and the start of the next.
Scans over the blocks give both parts, at a cost that does not grow with the window's size. They
also give the derivatives. Nothing is subtracted, so a NaN reaches only the windows that hold it.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool

from ..arrays import Offsets, Op, Operand, Slots, masked, valid
from ..cpu.loader import Handler, is_number
from ..kernel import OFFSETS, SLOTS, Argument, Kernel, Result
from ..portable import windows as portable
from ..portable.reduce import COMBINE, identity
from ..portable.windows import Sizes
from .fill_forward import fill_forward
from .scan import add_up_ties, scan
from .shift import shift
from .sources import copy_slots

WindowOp = Literal["sum", "max", "min", "mean", "var"]
# Whether each scalar of the values counts. An array of length 0 means that they all do.
Keep = Bool[Operand, "_ *features"]

# The times are floats or unsigned integers. An unsigned difference is right even if it wraps.
window_sizes = Kernel(
    portable.window_sizes,
    arguments=dict(offsets=OFFSETS, times=SLOTS, limit=Argument("other")),
    results=[Result("slots", padding=0, type=lambda _, times, limit: (times.shape, jnp.int32))],
    tuned=dict(cpu=Handler("ragged_window_sizes")),
)

_window_blocks = Kernel(
    portable.window_blocks,
    arguments=dict(offsets=OFFSETS, sizes=SLOTS),
    results=[
        Result(
            "other",
            type=lambda *arrays, **sizes: (
                (portable.most_blocks(*arrays, **sizes) + 1,),
                jnp.int32,
            ),
        )
    ],
    tuned=dict(cpu=Handler("ragged_window_blocks", ["window", "capacity"])),
)


@dataclasses.dataclass(frozen=True)
class _Windows:
    offsets: Offsets
    sizes: Sizes
    window: int
    keep: Bool[Array, "capacity *features"]

    @classmethod
    def of(cls, offsets: Offsets, x: Slots, keep: Keep, sizes: Sizes, window: int) -> "_Windows":
        keep = keep if len(keep) else jnp.ones(x.shape, bool)
        return cls(offsets, sizes, window, masked(valid(offsets, len(x)), keep))

    @functools.cached_property
    def blocks(self) -> Offsets:
        return _window_blocks(self.offsets, self.sizes, window=self.window, capacity=len(self.keep))

    def parts(self, run: Callable[[bool], Any], empty: ArrayLike = 0) -> tuple[Any, Any]:
        """For each window, the result on its earlier part and that on its later part.

        `run(reverse)` scans the blocks. The backward scan gives the earlier part, and the forward
        scan the later one. If a window lies within one block, its earlier part gives `empty`.
        """

        def after_the_start(backwards: Slots) -> Slots:
            # Each slot of `rest` covers the later slots of its block. So a window's earlier part
            # is `rest` at the slot just before the window.
            rest = shift(self.blocks, backwards, -1, empty)
            if not len(self.sizes):
                return shift(self.offsets, rest, self.window, empty)
            before = jnp.arange(len(rest), dtype=jnp.int32) - self.sizes
            return masked(before >= 0, copy_slots(self.offsets, rest, before, repeats=True), empty)

        return jax.tree.map(after_the_start, run(True)), run(False)

    def reduce(self, x: Slots, op: Op) -> Slots:
        x = masked(self.keep, x, empty := identity(op, x.dtype))
        return COMBINE[op](*self.parts(functools.partial(scan, self.blocks, x, op), empty))

    def mean(self, x: Slots) -> Slots:
        count = self.reduce(self.keep.astype(jnp.int32), "sum")
        return self.reduce(x, "sum") / jnp.maximum(count, 1).astype(x.dtype)

    def var(self, x: Slots) -> Slots:
        def moments(reverse: bool) -> tuple[Slots, Slots, Slots, Slots]:
            """The running count, origin, mean and sum of squares, by Welford's method.

            The origin is the scan's first element. Measuring from it avoids cancellation.
            """
            counts = scan(self.blocks, self.keep.astype(jnp.int32), "sum", reverse)
            first, count = self.keep & (counts == 1), counts.astype(x.dtype)
            origin = fill_forward(self.blocks, lax.stop_gradient(x), first, 0, reverse)
            gap = masked(self.keep, x - origin)
            mean = scan(self.blocks, gap, "sum", reverse) / jnp.maximum(count, 1)
            terms = masked(self.keep, gap - mean) ** 2 * (count / jnp.maximum(count - 1, 1))
            return count, origin, mean, scan(self.blocks, terms, "sum", reverse)

        (m, a_origin, a_mean, a_squares), (n, b_origin, b_mean, b_squares) = self.parts(moments)
        count = jnp.maximum(m + n, 1)
        apart = masked(m * n > 0, (a_origin - b_origin) + (a_mean - b_mean))
        return (a_squares + b_squares + apart**2 * (m * n / count)) / count

    def mean_over_ties(self, x: Slots, dx: Slots, out: Slots, op: Op) -> Slots:
        """The mean of `dx` over the elements of each window that equal its extreme, `out`."""
        x = masked(self.keep, lax.stop_gradient(x), identity(op, x.dtype))

        def ties(reverse: bool) -> tuple[Slots, Slots, Slots]:
            before = scan(self.blocks, x, op, reverse, exclusive=True)
            found = add_up_ties(self.blocks, x, dx, before, op, reverse, where=self.keep)
            return COMBINE[op](before, x), *found

        a, b = ([masked(best == out, y) for y in rest] for best, *rest in self.parts(ties))
        return (a[1] + b[1]) / jnp.maximum(a[0] + b[0], 1)


def window_reduce(
    offsets: Offsets, x: Slots, keep: Keep, sizes: Sizes, *, op: WindowOp, window: int
) -> Slots:
    """The portable form, which lies here because it calls other kernels.

    A window with no kept element gives the identity of `op`, or 0 for a mean or a variance.
    """
    windows = _Windows.of(offsets, x, keep, sizes, window)
    out = getattr(windows, op)(x) if op == "mean" or op == "var" else windows.reduce(x, op)
    return masked(valid(offsets, len(x)), out)


def _tangent(
    out: Slots,
    offsets: Offsets,
    x: Slots,
    keep: Keep,
    sizes: Sizes,
    dx: Slots,
    *_: None,
    op: WindowOp,
    window: int,
) -> Slots:
    if op == "max" or op == "min":
        change = _Windows.of(offsets, x, keep, sizes, window).mean_over_ties(x, dx, out, op)
        return masked(valid(offsets, len(x)), change)
    by_scans = functools.partial(
        window_reduce, offsets, keep=keep, sizes=sizes, op=op, window=window
    )
    return jax.jvp(by_scans, (x,), (dx,))[1] if op == "var" else by_scans(dx)


reduce_windows = Kernel(
    window_reduce,
    arguments=dict(offsets=OFFSETS, x=SLOTS, keep=SLOTS, sizes=SLOTS),
    results=[Result("slots", padding=0, like="x")],
    tuned=dict(cpu=Handler("ragged_window_reduce", ["op", "window"], x=is_number)),
    tangent=_tangent,
)
