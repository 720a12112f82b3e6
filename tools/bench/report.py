"""Prints results as Markdown, and draws the chart."""

from pathlib import Path
from statistics import geometric_mean, median

from .kernels import Row

SIDES = {"frit": "Frit", "eager": "eager", "inductor": "Inductor", "xla": "XLA"}


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] + ["--:"] * (len(header) - 1), *rows]
    return "\n".join("| " + " | ".join(line) + " |" for line in lines) + "\n"


def speed_table(rows: list[Row], bandwidth: float | None = None) -> str:
    sides = [side for side in SIDES if side in rows[0].seconds]
    header = ["Microseconds", *(SIDES[side] for side in sides), "Speed-up"] + ["Of copy"] * bool(bandwidth)
    body = []
    for row in rows:
        share = [f"{row.bytes_moved / row.seconds['frit'] / bandwidth:.0%}"] if bandwidth else []
        body.append(
            [row.name, *(number(row.seconds[side] * 1e6) for side in sides), f"{row.speedup:.2f}", *share]
        )
    mean = f"**{geometric_mean(row.speedup for row in rows):.2f}**"
    body.append(["**Geometric mean**", *[""] * len(sides), mean] + [""] * bool(bandwidth))
    return table(header, body if len(rows) > 1 else body[:1])


def compile_table(groups: dict[str, list[Row]]) -> str:
    sides = ["frit", "inductor", "xla"]
    body = []
    for title, rows in groups.items():
        times = [
            number(median(row.first_call[s] for row in rows)) if s in rows[0].first_call else ""
            for s in sides
        ]
        ratio = median(row.first_call["inductor"] / row.first_call["frit"] for row in rows)
        body.append([title, *times, f"{ratio:.1f}"])
    return table(["Seconds", *(SIDES[side] for side in sides), "Inductor / Frit"], body)


def draw_chart(large: list[Row], small: list[Row], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 0.28 * len(large) + 1), layout="constrained")
    for axes, title, rows in zip(figure.subplots(1, 2, sharey=True), ("Large", "Small"), (large, small)):
        bars = axes.barh([row.name for row in rows], [row.speedup for row in rows], color="#3b7dd8")
        axes.bar_label(bars, fmt="%.2f", padding=2, fontsize=8)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set(title=title, xlabel="Frit's speed over the fastest peer's", ylim=(len(rows) - 0.5, -0.5))
        axes.margins(x=0.12)
    figure.savefig(path, metadata={"Date": None})
