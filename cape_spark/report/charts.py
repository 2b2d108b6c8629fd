"""Charts as inline SVG. Only the pages that draw one import this module, and so matplotlib."""

from collections.abc import Sequence
from dataclasses import dataclass
from io import StringIO

from markupsafe import Markup
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import PercentFormatter

GREY = "#7b8594"
STYLE = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "axes.prop_cycle": cycler(color=[GREY, "#0b63b6", "#d9700a", "#1a936f", "#a4479b"]),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#e8ebef",
    "legend.frameon": False,
}
# Text shrinks with its chart, so a phone gets one of its own: a size in inches, and the legend's place.
_SCREENS = {"desk": ((10, 3.6), "outside right upper"), "phone": ((4, 4), "outside upper left")}


@dataclass(frozen=True)
class Series:
    name: str
    x: Sequence[float]
    y: Sequence[float]
    """Shares from 0 to 1, drawn as percentages."""
    low: Sequence[float] = ()
    high: Sequence[float] = ()
    labels: Sequence[str] = ()
    """Written beside the points."""
    chosen: int | None = None
    """The point to ring."""


def line_chart(
    series: Sequence[Series],
    x_label: str,
    y_label: str,
    x_ticks: Sequence[float] = (),
    log_x: bool = False,
    x_mark: float | None = None,
    y_mark: float | None = None,
) -> Markup:
    """The first series is grey, as suits a reference. Without `x_ticks`, x is a share too.

    `x_mark` and `y_mark` draw dashed lines.
    """

    def draw(screen: str) -> str:
        size, legend = _SCREENS[screen]
        with rc_context(STYLE | {"svg.hashsalt": screen}):
            figure = Figure(figsize=size, layout="constrained")
            axes = figure.subplots()
            if x_mark is not None:
                axes.axvline(x_mark, color=GREY, linestyle="--", linewidth=1)
            if y_mark is not None:
                axes.axhline(y_mark, color=GREY, linestyle="--", linewidth=1)
            for line in series:
                color = axes.plot(line.x, line.y, marker="o", markersize=4, label=line.name)[0].get_color()
                if len(line.low):
                    axes.fill_between(line.x, line.low, line.high, color=color, alpha=0.3 / len(series), linewidth=0)
                for label, x, y in zip(line.labels, line.x, line.y, strict=False):
                    axes.annotate(label, (x, y), xytext=(7, 5), textcoords="offset points", color=color, fontsize=9)
                if line.chosen is not None:
                    axes.plot(
                        line.x[line.chosen], line.y[line.chosen], "o", color=color, markersize=12, fillstyle="none"
                    )
            axes.set(xlabel=x_label, ylabel=y_label, xscale="log" if log_x else "linear")
            axes.margins(0.08, 0.1)
            axes.minorticks_off()
            axes.yaxis.set_major_formatter(PercentFormatter(1))
            if len(x_ticks):
                axes.set_xticks(x_ticks, [f"{tick:g}" for tick in x_ticks])
            else:
                axes.xaxis.set_major_formatter(PercentFormatter(1))
            figure.legend(loc=legend)
            file = StringIO()
            figure.savefig(file, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
        svg = file.getvalue()
        return f'<div class="{screen}">{svg[svg.index("<svg") :]}</div>'

    return Markup("".join(map(draw, _SCREENS)))
