"""What every report shares: pictures that are part of the page, and numbers as people read them."""

import base64
import io
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any, Literal

import matplotlib
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import LogLocator, NullFormatter

from estigen.templates import render

TRUTH, ESTIMATE, ALERT, MUTED = "#222222", "#0072b2", "#d55e00", "#999999"
COLOURS = (ESTIMATE, ALERT, "#009e73", "#cc79a7", "#e69f00", "#56b4e9")

_STYLE: Any = {
    "axes.grid": True,
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10,
    "font.size": 9,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
    "lines.linewidth": 1.2,
    "svg.fonttype": "path",
    "svg.hashsalt": "estigen",
    # A dollar sign in a unit is not mathematics.
    "text.parse_math": False,
}


@dataclass
class Picture:
    """Draw on `figure`. After the block, `source` is the `src` of an `<img>`."""

    figure: Figure
    source: str = ""


@contextmanager
def picture(height: float, width: float = 9.0, kind: Literal["svg", "png"] = "svg") -> Iterator[Picture]:
    """A figure in the reports' style, with sizes in inches. Use PNG for images and clouds of points."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        drawn = Picture(Figure(figsize=(width, height), layout="constrained"))
        yield drawn
        data = io.BytesIO()
        drawn.figure.savefig(data, format=kind, dpi=130, metadata={"Date": None} if kind == "svg" else {})
    media = "svg+xml" if kind == "svg" else kind
    drawn.source = f"data:image/{media};base64,{base64.b64encode(data.getvalue()).decode()}"


def plain_log_ticks(axis: Any) -> None:
    """Label a logarithmic axis with plain numbers, since the style has no typeset mathematics."""
    low, high = axis.get_view_interval()
    decades = math.log10(high / low)
    steps = (1,) if decades > 2.5 else (1, 2, 5) if decades > 0.8 else range(1, 10)
    axis.set_major_locator(LogLocator(subs=steps))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(NullFormatter())


def shown(value: float | None) -> str:
    """Three significant digits, or a dash where there is no value."""
    if value is None or not math.isfinite(value):
        return "-"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e7 else f"{value:.3g}"


def page(template: str, /, **values: object) -> bytes:
    """A template that extends `page.html.j2`, which has the blocks `title` and `body`. It may call `shown`."""
    return render(template, shown=shown, tool_version=version("estigen"), **values).encode()
