"""One error and the calls that it recommends. Both are code in strings, as the message has them."""

import functools
import re
import warnings

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import ragged
from ragged import Ragged

# Wrong advice shows on these: the first row is large, one is empty, and the padding holds junk.
ROWS = [[100], [], [1, 2], [3]]
SUMS = [100, 0, 3, 3]


@functools.cache
def shared_names():
    """What the code of every entry can use."""

    def rows(values, dtype):
        return Ragged(np.array(values, dtype), [0, 1, 1, 3, 4])

    nan = np.nan
    return dict(
        eqx=eqx,
        jax=jax,
        jnp=jnp,
        np=np,
        pd=pd,
        ragged=ragged,
        Ragged=Ragged,
        ROWS=ROWS,
        r=rows([100, 1, 2, 3, nan, nan], "float32"),
        ints=rows([100, 1, 2, 3, 7, 7], "int32"),
        pairs=rows([[100, 10], [1, 20], [2, 30], [3, 40], [nan, nan], [nan, nan]], "float32"),
        flat=np.float32([100, 1, 2, 3]),
        lengths=np.int32([1, 0, 2, 1]),
        per_row=np.float32([10, 20, 30, 40]),
        per_slot=np.float32([5, 6, 7, 8, nan, nan]),
        order=rows([3, 2, 1, 0, 7, 7], "int32"),
        row_sum=lambda row, mask: row.sum(where=mask),
    )


class Advice:
    """A call that raises, and what its message says to do.

    Args:
        bad: The call that raises.
        fixes: For each call that the message recommends, the code and the right answer. Text
            between backticks is quoted from the message, and runs as part of the code.
        traced: The names that are arguments of `jax.jit`, for the bad call and for the fixes.
        names: Code for each further name, in order. It may replace a shared name.
    """

    def __init__(self, bad, fixes, /, *, traced="", **names):
        self.bad, self.fixes, self.traced, self.names = bad, fixes, traced.split(), names

    def __repr__(self):
        return self.bad + (f" with traced {', '.join(self.traced)}" if self.traced else "")

    @functools.cached_property
    def _scope(self):
        scope = dict(shared_names())
        for name, code in self.names.items():
            scope[name] = eval(code, scope)
        return scope

    def run(self, code):
        def call(traced):
            return eval(unquoted(code), self._scope | traced)

        traced = {name: self._scope[name] for name in self.traced}
        return jax.block_until_ready((jax.jit(call) if traced else call)(traced))

    @functools.cached_property
    def message(self):
        try:
            with warnings.catch_warnings(action="error"):
                self.run(self.bad)
        except Exception as error:
            return "\n".join([*map(str, error.args), *getattr(error, "__notes__", [])])
        raise AssertionError(f"{self} did not raise.")


def quotes(code):
    return re.findall("`(.*?)`", code)


def unquoted(code):
    return code.replace("`", "")
