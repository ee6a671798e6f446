"""One of the two processes of test_devices.py: `python distributed_worker.py INDEX PORT FOLDER`."""

import json
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pyarrow.parquet as pq
import pytest
from jax.sharding import PartitionSpec as P

import ragged
from ragged import Ragged

index, address, folder = int(sys.argv[1]), f"127.0.0.1:{sys.argv[2]}", sys.argv[3]
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 2)
jax.distributed.initialize(
    address,
    num_processes=2,
    process_id=index,
    cluster_detection_method="deactivate",
    coordinator_bind_address=address,
)
mesh = jax.make_mesh((4,), ("d",))
part = Ragged.from_arrow(pq.ParquetFile(f"{folder}/rows.parquet").read_row_group(index)["x"])
stack, rows = ragged.shard(part, mesh, "d", local=True)
assert not stack.values.is_fully_addressable
stack = Ragged(stack.values, stack.offsets)


def loss(w, stack, rows):
    per_row = jax.vmap(lambda r: (r[..., None] * w).softmax().max(initial=0).sum(1))(stack)
    return jnp.sum(per_row * (rows + 1.0), where=rows != ragged.NO_ROW)


def in_shard_map(function, *specs):
    return jax.shard_map(
        lambda *xs: jax.lax.psum(function(*xs), "d"), in_specs=specs, out_specs=P()
    )


with jax.set_mesh(mesh):
    w = np.array([0.5, -1.0], np.float32)
    objectives = loss, in_shard_map(loss, P(), P("d"), P("d"))
    found = [jax.jit(jax.value_and_grad(f))(w, stack, rows) for f in objectives]
    print(json.dumps(jax.tree.map(lambda x: np.asarray(x).tolist(), found)))

    # Only the first process has a row this long.
    cut = in_shard_map(lambda s: jax.vmap(lambda r: r.to_padded(20)[0])(s).sum(), P("d"))
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="longest row has 21"):
        jax.jit(cut)(stack).block_until_ready()

with pytest.raises(ValueError, match="local=True"):
    ragged.shard(part, mesh, "d")
with pytest.raises(ValueError, match="capacity is 20"):
    ragged.shard(part, mesh, "d", local=True, capacity=20)
with pytest.raises(ValueError, match="one process"):
    ragged.shard(part, jax.make_mesh((2, 2), ("across", "d")), "d", local=True)
same, _ = ragged.shard(Ragged.from_rows([[1], [2, 3], [4]]), mesh, "d")
assert jax.jit(lambda s: jax.vmap(Ragged.sum)(s).sum())(same) == 10

# Only the second process needs the larger inner capacity.
nested = Ragged.from_rows([[[1], []], [[2] * (1 + 8 * index)]], levels=2)
nested, _ = ragged.shard(nested, mesh, "d", local=True)
assert nested.values.capacity == 9
with jax.set_mesh(mesh):
    assert jax.jit(lambda s: jax.vmap(lambda r: r.sum(axis=None))(s).sum())(nested) == 22
jax.distributed.shutdown()
