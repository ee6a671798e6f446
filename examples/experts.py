"""Trains a mixture-of-experts layer that sends each token to two experts, and drops none.

A padded layer gives each expert a fixed number of places, and drops the tokens that do not fit.
Here the tokens of each expert are a row, of any length. Only their total is static.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from _common import figure, make_parser
from jaxtyping import Array, Float, Int, PRNGKeyArray

import ragged

CHOICES = 2
Tokens = Float[Array, "tokens width"]


class Experts(eqx.Module):
    router: Float[Array, "width experts"]
    up: Float[Array, "experts width hidden"]
    down: Float[Array, "experts hidden width"]

    def __init__(self, experts: int, width: int, hidden: int, key: PRNGKeyArray) -> None:
        keys = jax.random.split(key, 3)
        self.router = jax.random.normal(keys[0], (width, experts)) / width**0.5
        self.up = jax.random.normal(keys[1], (experts, width, hidden)) / width**0.5
        self.down = jax.random.normal(keys[2], (experts, hidden, width)) / hidden**0.5

    def __call__(self, x: Tokens) -> tuple[Tokens, Int[Array, " experts"]]:
        """The result for each token, and the number of tokens that each expert got."""
        scores, chosen = jax.lax.top_k(x @ self.router, CHOICES)
        # Row i of `order` lists the places in `chosen.ravel()` that name expert i.
        # Dividing such a place by CHOICES gives the number of its token.
        order, _ = ragged.group_by(chosen.ravel(), num_rows=len(self.up))
        inputs = ragged.take(x, order // CHOICES)
        outputs = (inputs @ self.up).map(jax.nn.gelu) @ self.down
        answers = ragged.ungroup(outputs, order).reshape(len(x), CHOICES, x.shape[1])
        return (jax.nn.softmax(scores)[:, :, None] * answers).sum(axis=1), order.lengths


def plot(losses: list[float], loads: list[list[int]], path: str) -> None:
    steps = range(1, len(losses) + 1)
    with figure(path, (9, 3.2), ncols=2) as (left, right):
        left.semilogy(steps, losses)
        left.set(xlabel="step", ylabel="loss")
        right.stackplot(steps, *zip(*loads, strict=True))
        right.set(xlabel="step", ylabel="tokens, one colour per expert")
        right.margins(0)


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--tokens", type=int, default=4096)
    parser.add_argument("--experts", type=int, default=8)
    parser.add_argument("--steps", type=int, default=300)
    args = parser.parse_args()

    def loss(layer: Experts, x: Tokens) -> tuple[Array, Array]:
        y, loads = layer(x)
        return jnp.mean((y - jnp.abs(x) * jnp.sign(x[:, :1])) ** 2), loads

    @jax.jit
    def update(layer: Experts, state: optax.OptState, step: int) -> tuple:
        x = jax.random.normal(jax.random.key(step), (args.tokens, 16))
        (value, loads), gradient = jax.value_and_grad(loss, has_aux=True)(layer, x)
        change, state = optimiser.update(gradient, state)
        return eqx.apply_updates(layer, change), state, value, loads

    layer, optimiser = Experts(args.experts, 16, 64, jax.random.key(0)), optax.adam(0.01)
    state, losses, all_loads = optimiser.init(layer), [], []
    for step in range(1, args.steps + 1):
        layer, state, value, loads = update(layer, state, step)
        losses.append(float(value))
        all_loads.append(loads.tolist())
        if step == 1 or step % 50 == 0:
            print(f"step {step:4}  loss {value:.3f}  tokens per expert {loads.tolist()}")
    print(f"The experts got {loads.sum()} of the {CHOICES * args.tokens} choices.")
    plot(losses, all_loads, args.plot)


if __name__ == "__main__":
    main()
