"""Draws the ratios of the whole models, at their first size."""

import itertools
import re

import matplotlib.pyplot as plt
import numpy as np

from .timing import Result


def draw(results: list[Result], title: str, path: str) -> None:
    models: dict[str, list[Result]] = {}
    for plain, dense in itertools.pairwise(results):
        if dense.peer == "equal rows" and plain.peer in ("padded", "segment ops"):
            size = re.search(r"\d+ dimensions", plain.data)
            models.setdefault(plain.operation + (f",\n{size[0]}" if size else ""), [plain, dense])
    figure, ax = plt.subplots(figsize=(9, 3.6), layout="constrained")
    for i, peer in enumerate(["the faster of segment ops and padding", "equal rows"]):
        heights = [pair[i].ratio for pair in models.values()]
        bars = ax.bar(np.arange(len(models)) + 0.4 * (i - 0.5), heights, 0.4, label=peer)
        ax.bar_label(bars, fmt="{:.2g}", fontsize=8)
    ax.axhline(1, color="black", linewidth=0.8)
    ax.set_xticks(range(len(models)), list(models))
    ax.set(ylabel="times as fast as the peer", title=title)
    ax.legend(title="peer", frameon=False)
    figure.savefig(path, dpi=100)
