"""Draw the README's picture from the example vertebrae."""

from pathlib import Path

import matplotlib.pyplot as plt

import preshape as ps

ROOT = Path(__file__).resolve().parents[1]

mice = ps.read(ROOT / "examples/data/mice_outlines.csv")
model = ps.HierarchicalShapeModel(random_state=0).fit(mice)
figure, axes = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
ps.plots.group_means(model, ax=axes[0]).set_title("Group means, with 95% credible bands")
ps.plots.difference(model, model.compare("l", "s"), ax=axes[1]).set_title("From large mice to small")
figure.savefig(ROOT / "docs/vertebrae.png", dpi=110)
