"""Draws the ratios of the core suite."""

import matplotlib.pyplot as plt
import numpy as np

from .data import SHAPES
from .timing import Result


def draw(results: list[Result], title: str, path: str) -> None:
    # The other lines of "sum" have peers that are not plain JAX.
    ratios = {(x.operation, x.data): x.ratio for x in results if not x.operation.startswith("sum,")}
    operations = list(dict.fromkeys(operation for operation, _ in ratios))
    figure, ax = plt.subplots(figsize=(9, 3.6), layout="constrained")
    for i, shape in enumerate(SHAPES):
        places = np.arange(len(operations)) + 0.2 * (i - 1.5)
        heights = [ratios.get((operation, shape), np.nan) for operation in operations]
        ax.bar_label(ax.bar(places, heights, 0.2, label=shape), fmt="{:.2g}", fontsize=8)
    ax.axhline(1, color="black", linewidth=0.8)
    ax.set_xticks(range(len(operations)), [x.replace(", ", ",\n") for x in operations])
    ax.set(ylabel="times as fast as plain JAX", title=title)
    ax.legend(title="row lengths", frameon=False)
    figure.savefig(path, dpi=100)
