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
    """Copies the rows of `x`, whose offsets are `bounds`, into `size` slots with the new `offsets`.

    A row that is too long is cut. One that is too short is filled up with zeros, or with `repeat`
    with its last element. That filler has no gradient.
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
