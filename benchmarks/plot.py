"""
Draw HOTA against time from the directory that `speed.py` wrote.

    python benchmarks/plot.py OUT docs/speed.svg
"""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt

directory, output_path = map(Path, sys.argv[1:])
plt.rcParams.update({"svg.fonttype": "none", "font.size": 9})
figure, axes = plt.subplots(figsize=(9, 4.5), layout="constrained")
rows = [row for part in sorted(directory.glob("*.json")) for row in json.loads(part.read_text())]
rows = [
    row
    for row in rows
    if row["HOTA"] and not row["tracker"].endswith(("--video", "Python", "OpenCV"))
]
colors = {boxes: f"C{i}" for i, boxes in enumerate(dict.fromkeys(row["boxes"] for row in rows))}
markers = dict(zip(dict.fromkeys(row["tracker"] for row in rows), "*o^vDsP", strict=False))
for row in rows:
    style = colors[row["boxes"]] + markers[row["tracker"]]
    axes.plot(row["ms"], row["HOTA"], style, markersize=14 if row["tracker"] == "UTM" else 6)
for name, marker in markers.items():
    axes.plot([], [], f"k{marker}", label=name)
for boxes, color in colors.items():
    timed = "file to file" if boxes in ("builtin", "DETR") else "step alone"
    axes.plot([], [], color, linewidth=6, label=f"{boxes} boxes, {timed}")
axes.set(xscale="log", xlabel="ms a frame, two CPU cores", ylabel="HOTA")
axes.grid(alpha=0.3)
figure.legend(loc="outside right upper", frameon=False)
figure.savefig(output_path, metadata={"Date": None, "Creator": None})
