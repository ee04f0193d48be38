"""Draws the cost of a step against the length of the history."""

import matplotlib
from matplotlib.figure import Figure

from benchmarks.roster import ROSTER


def plot(lengths, path):
    figure = Figure(figsize=(10, 4.5), layout="constrained")
    axes = figure.subplots()
    axes.set_prop_cycle(color=matplotlib.color_sequences["Paired"])
    for name, costs in lengths.items():
        is_ours = ROSTER[name].kind == "helix"
        look = {"linewidth": 2.5} if is_ours else {"linewidth": 1.2, "linestyle": "--"}
        label = ROSTER[name].title.replace("`", "")
        axes.loglog([*map(int, costs)], [*costs.values()], marker="o", ms=4, label=label, **look)
    axes.set(xlabel="messages in the history", ylabel="ms a step")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.grid(which="both", alpha=0.2)
    figure.legend(loc="outside right upper", frameon=False, fontsize="small")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "helix"}):
        figure.savefig(path, metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
