"""Copying rows into rows of other lengths, which is how they get into tiles and out again."""

from jaxtyping import Array, Shaped

from ..arrays import Offsets, Operand, through_key_data
from ..cpu.loader import Handler, is_whole_bytes
from ..kernel import OFFSETS, Argument, Kernel, Result
from ..portable import tiles as portable


def resize_rows(
    offsets: Offsets,
    bounds: Offsets,
    x: Shaped[Operand, "_ *features"],
    size: int,
    repeat: bool = False,
) -> Shaped[Array, "{size} *features"]:
    """The rows that `bounds` marks in `x`, cut short or filled up to the lengths of `offsets`.

    The filler is zero, or with `repeat` the row's last element. It has no gradient.
    """
    return through_key_data(lambda x: _resize_rows(offsets, bounds, x, size=size, repeat=repeat), x)


_resize_rows = Kernel(
    portable.resize_rows,
    arguments=dict(offsets=OFFSETS, bounds=OFFSETS, x=Argument("other")),
    results=[
        Result(
            "slots",
            padding=0,
            like="x",
            type=lambda offsets, bounds, x, size, repeat: ((size, *x.shape[1:]), x.dtype),
        )
    ],
    tuned=dict(cpu=Handler("ragged_resize_rows", ["repeat"], x=is_whole_bytes)),
    tangent=lambda out, offsets, bounds, x, _, dx, size, repeat: resize_rows(
        offsets, bounds, dx, size
    ),
    transpose=lambda cotangent, offsets, bounds, x, size, repeat: dict(
        x=resize_rows(bounds, offsets, cotangent, x.shape[0])
    ),
)
