from pathlib import Path

from matplotlib.figure import Figure


def draw(rows: list[dict], title: str, path: Path) -> None:
    """A bar for each row: how many times better gatepool is than that row's strongest baseline."""
    figure = Figure(figsize=(9, 1.2 + 0.28 * len(rows)), layout="constrained")
    axes = figure.subplots()
    strongest = [min(row["ratios"].items(), key=lambda entry: entry[1]) for row in rows]
    ratios = [ratio for _, ratio in strongest]
    colours = ["#2a6fb0" if ratio >= 1 else "#c0562f" for ratio in ratios]
    bars = axes.barh([row["what"] for row in rows], ratios, color=colours)
    axes.bar_label(bars, [f"{ratio:.2f}x {name}" for name, ratio in strongest], padding=4, fontsize=8)
    axes.axvline(1, color="grey", linewidth=1, zorder=0)
    axes.invert_yaxis()
    axes.margins(x=0.3, y=0.01)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set(title=title, xlabel="gatepool against the strongest baseline (higher is better)")
    figure.savefig(path, dpi=110)
