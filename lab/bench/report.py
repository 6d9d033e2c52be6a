"""A benchmark's figures as Markdown tables and as a plot."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ...inference.names import printable
from .federation import Figures

# A heading, and the path to its figure.
_TABLES = {
    "Preparation": {
        "first round, s": "cabn_s",
        "sent, MB": "cabn_mb",
        "broker CPU, s": "cabn_broker_cpu_s",
        "update, s": "update_s",
        "idle party, MB": "idle_mb.party",
        "idle helper, MB": "idle_mb.helper",
        "largest process, MB": "peak_mb",
    },
    "Dense queries": {
        "median, ms": "dense.median_ms",
        "short batch, per s": "batch.short_per_s",
        "long batch, per s": "batch.long_per_s",
        "CLI, s": "cli_s",
        "CLI batch, s": "cli_batch_s",
        "parties": "dense.parties",
        "values": "dense.values",
        "sent, kB": "dense.kb",
        "broker CPU, ms": "dense.broker_cpu_ms",
        "worst error": "dense.error",
    },
    "Sparse queries": {
        "median, ms": "sparse.median_ms",
        "slowest, ms": "sparse.slowest_ms",
        "parties": "sparse.parties",
        "values": "sparse.values",
        "worst error": "sparse.error",
    },
}
_LOCAL = {
    "load, s": "load_s",
    "pgmpy load, s": "pgmpy_load_s",
    "dense, ms": "dense.median_ms",
    "pyAgrum": "dense.pyagrum_median_ms",
    "pgmpy": "dense.pgmpy_median_ms",
    "dense batch, ms each": "dense.batch_ms",
    "pyAgrum, mean": "dense.pyagrum_mean_ms",
    "sparse batch, ms each": "sparse.batch_ms",
    "pyAgrum, mean ": "sparse.pyagrum_mean_ms",
}


def figure(row: Figures, path: str) -> Any:
    value: Any = row
    for key in path.split("."):
        value = value.get(key) if value else None
    return value


def tables(federations: Sequence[Figures], networks: Sequence[Figures]) -> Iterator[str]:
    for title, columns in _TABLES.items() if federations else ():
        yield from _table(title, {"case": "case", "protocol": "protocol", **columns}, federations)
    if networks:
        yield from _table("One network, no privacy", {"network": "network", **_LOCAL}, networks)


def _table(title: str, columns: dict[str, str], rows: Sequence[Figures]) -> Iterator[str]:
    lines = [list(columns), *([_text(figure(row, p)) for p in columns.values()] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    yield f"{title}\n"
    for line in lines:
        yield f"| {' | '.join(cell.ljust(w) for cell, w in zip(line, widths, strict=True))} |"
    yield ""


def _text(value: str | float | None) -> str:
    if value is None or isinstance(value, str):
        return printable(value or "")
    if 0 < value < 1e-5:
        return f"{value:.0e}"
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def plot(federations: Sequence[Figures], path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator, NullFormatter

    panels = {
        "First round (s)": "cabn_s",
        "Median dense query (ms)": "dense.median_ms",
        "Dense batch (queries a second)": "batch.long_per_s",
    }
    cases = list(dict.fromkeys(row["case"] for row in federations))
    drawing = Figure((11, 1.5 + 0.28 * len(cases)), layout="constrained")
    axes = drawing.subplots(1, len(panels), sharey=True)
    for axis, (title, key) in zip(axes, panels.items(), strict=True):
        for protocol, marker in (("sealed", "o"), ("split", "x"), ("joined", "+")):
            rows = [row for row in federations if row["protocol"] == protocol and figure(row, key)]
            places = [cases.index(row["case"]) for row in rows]
            if rows:
                axis.plot([figure(row, key) for row in rows], places, marker, label=protocol)
        axis.set(title=title, xscale="log")
        axis.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axis.xaxis.set_major_formatter("{x:,g}")
        axis.xaxis.set_minor_formatter(NullFormatter())
        axis.grid(alpha=0.3, which="both")
    axes[0].set_yticks(range(len(cases)), cases, parse_math=False)
    axes[0].invert_yaxis()
    axes[0].legend()
    drawing.savefig(path, dpi=110)
