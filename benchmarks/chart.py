"""Draws the headline ratios of the whole models."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from .manual import Headline


def draw(models: Headline, path: Path) -> None:
    figure, ax = plt.subplots(figsize=(9, 3.6), layout="constrained")
    for i, peer in enumerate(["the faster of segment ops and padding", "equal rows"]):
        heights = [pair[i].ratio for pair in models.values()]
        ax.bar(np.arange(len(models)) + 0.4 * (i - 0.5), heights, 0.4, label=peer)
    ax.axhline(1, color="black", linewidth=0.8)
    ax.set_xticks(range(len(models)), [name.replace(", ", ",\n") for name in models])
    ax.set(ylabel="times as fast", title="Value and gradient of whole models")
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(title="against", frameon=False)
    figure.savefig(path, dpi=100)
    plt.close(figure)
