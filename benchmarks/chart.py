"""Draw the README's chart from the first table of docs/performance.md."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parents[1] / "docs"
TITLES = {
    '`sample`, `expand="all"`, edge ids': "Three hops, like for like",
    "`sample`": "Three hops, expanding new nodes only",
    "`sample_features`": "The same, with 100 features a node",
    "`sample_small`": "32 seeds, two hops",
}
ROW = r"^\| (.+?) \|.+\| (\w+): .+\*\* \| ([\d.]+) to ([\d.]+)x"

rows = re.findall(ROW, (DOCS / "performance.md").read_text(), re.MULTILINE)
found = {title: (peer, float(low), float(high)) for title, peer, low, high in rows}
peers, lows, highs = zip(*(found[title] for title in TITLES), strict=True)

figure, axes = plt.subplots(figsize=(7.5, 2.3), layout="constrained")
bars = axes.barh(list(TITLES.values()), highs, color="#a9c5f1", height=0.6)
axes.barh(list(TITLES.values()), lows, color="#2a6fdb", height=0.6)
labels = [f"{low} to {high}x {peer}" for peer, low, high in zip(peers, lows, highs, strict=True)]
axes.bar_label(bars, labels, padding=4)
axes.axvline(1, color="black", linewidth=1, linestyle="--")
axes.set(
    xlim=(0, 1.4 * max(highs)), xlabel="Batches a second, where the fastest in-process peer is 1"
)
axes.invert_yaxis()
axes.spines[["top", "right"]].set_visible(False)
figure.savefig(DOCS / "speed.png", dpi=120)
