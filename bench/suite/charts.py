"""Charts, as SVG."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from suite.lab import Series

OURS = "#1f6fb2"
OTHERS = "#9aa3ab"


@dataclass
class Chart:
    title: str
    unit: str

    def height(self) -> float:
        return 3.8

    def plot(self, axes: Axes) -> None:
        raise NotImplementedError

    def draw(self, path: Path) -> None:
        figure = Figure(figsize=(8, self.height()), layout="constrained")
        figure.suptitle(self.title)
        axes = figure.subplots()
        axes.spines[["top", "right"]].set_visible(False)
        self.plot(axes)
        with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "tp"}):
            figure.savefig(path, metadata={"Date": None, "Creator": None})


@dataclass
class Bars(Chart):
    """The median of each name's values, with their range."""

    values: Mapping[str, Sequence[float]]
    ours: Sequence[str] = ("tpserver", "libtp")

    def height(self) -> float:
        return 1.1 + 0.32 * len(self.values)

    def plot(self, axes: Axes) -> None:
        for name, values in self.values.items():
            middle = statistics.median(values)
            axes.barh(
                name,
                middle,
                xerr=[[middle - min(values)], [max(values) - middle]],
                color=OURS if name.startswith(tuple(self.ours)) else OTHERS,
                error_kw={"linewidth": 0.8},
            )
            label = f"{middle:,.0f}" if middle >= 100 else f"{middle:.3g}"
            axes.annotate(f"  {label}", (max(values), name), va="center", fontsize=9)
        axes.invert_yaxis()
        axes.margins(x=0.14, y=0.02)
        axes.xaxis.set_major_formatter("{x:,.10g}")
        axes.set_xlabel(self.unit)


@dataclass
class Lines(Chart):
    """A line for each name, over evenly spaced steps."""

    steps_name: str
    steps: Sequence[object]
    values: Mapping[str, Sequence[float]]
    is_logarithmic: bool = False

    def plot(self, axes: Axes) -> None:
        for (name, values), marker in zip(self.values.items(), "os^Dv<>", strict=False):
            axes.plot([str(step) for step in self.steps], values, marker=marker, label=name)
        if self.is_logarithmic:
            axes.set_yscale("log")
            axes.yaxis.set_minor_locator(NullLocator())
        else:
            axes.set_ylim(bottom=0)
        axes.yaxis.set_major_formatter("{x:,.10g}")
        axes.set(xlabel=self.steps_name, ylabel=self.unit)
        axes.grid(axis="y", alpha=0.3)
        axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))


def rates_chart(title: str, results: Mapping[str, Series]) -> Bars:
    rates = {name: series.values("tps") for name, series in results.items()}
    return Bars(title, "transactions a second: median and range", rates)
