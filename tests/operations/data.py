"""The one conversion that can be traced."""

import jax.numpy as jnp
import numpy as np
from jax.experimental import sparse

from ragged import Ragged

from . import Operation


def through_csr(r):
    buffers = r.values, jnp.zeros(r.capacity, jnp.int32), r.offsets
    return Ragged.from_csr(sparse.BCSR(buffers, shape=(len(r), 1, *r.shape[2:])))["value"]


TABLE = {"from_csr": Operation(through_csr, np.copy)}
