"""Draws the cost of a step against the length of the history."""

import matplotlib
from matplotlib.figure import Figure

from benchmarks.field import OURS


def plot(lengths, path):
    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    for name, costs in lengths.items():
        look = {"linewidth": 2.5} if name in OURS else {"linewidth": 1.2, "linestyle": "--"}
        label = name.replace("`", "")
        axes.loglog([*map(int, costs)], [*costs.values()], marker="o", ms=4, label=label, **look)
    axes.set(xlabel="messages in the history", ylabel="ms a step")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.grid(which="both", alpha=0.2)
    axes.legend(frameon=False, fontsize="small")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "helix"}):
        figure.savefig(path, metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
