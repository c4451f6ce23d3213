"""Draw the README's chart from the first table of docs/performance.md."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parents[1] / "docs"
TITLES = {
    "`sample`": "1,024 seeds, three hops",
    '`sample`, `expand="all"`, edge ids': "Expanding every node, as DGL does",
    "`sample_features`": "With 100 features a node",
    "`sample_small`": "32 seeds, two hops",
}

rows = re.findall(
    r"^\| (.+?) \|.+\| (\w+): .+\*\*([\d.]+)x", (DOCS / "performance.md").read_text(), re.MULTILINE
)
found = {title: (peer, float(ratio)) for title, peer, ratio in reversed(rows)}
peers, ratios = zip(*(found[title] for title in TITLES), strict=True)

figure, axes = plt.subplots(figsize=(7.5, 2.3), layout="constrained")
bars = axes.barh(list(TITLES.values()), ratios, color="#2a6fdb", height=0.6)
axes.bar_label(
    bars, [f"{ratio:.1f}x {peer}" for ratio, peer in zip(ratios, peers, strict=True)], padding=4
)
axes.axvline(1, color="black", linewidth=1, linestyle="--")
axes.set(
    xlim=(0, 1.2 * max(ratios)), xlabel="Batches a second, where the fastest in-process peer is 1"
)
axes.invert_yaxis()
axes.spines[["top", "right"]].set_visible(False)
figure.savefig(DOCS / "speed.png", dpi=120)
