"""The look that all figures share, and the only place that loads Matplotlib."""

from __future__ import annotations

import io
import math
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from steadyq.analysis.text import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    Panel = Callable[[Axes], None]

# Okabe and Ito's colours. Seven colours and five dashes give 35 distinct pairs.
COLOURS = ["#000000", "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"]
DASHES = ["-", (0, (5, 1.5)), (0, (5, 1.2, 1.2, 1.2)), (0, (2, 1.2)), (0, (5, 1, 1, 1, 1, 1))]
STYLE = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "lines.linewidth": 1.4,
    "legend.frameon": False,
    "legend.handlelength": 3,
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
    "text.parse_math": False,  # A dollar in a name is a dollar.
}
PANELS_PER_ROW = 3
DPI = 170


@dataclass(frozen=True)
class Picture:
    name: str
    caption: str
    inches: float
    png: bytes
    pdf: bytes


def line_style(index: int) -> dict[str, Any]:
    return {"color": COLOURS[index % len(COLOURS)], "linestyle": DASHES[index % len(DASHES)]}


def draw(name: str, caption: str, panels: Mapping[str, Panel], height: float = 3.0) -> Picture:
    """Lay out titled panels above one legend, and render them in both formats."""
    from matplotlib import style  # Slow to import, and many runs draw nothing.
    from matplotlib.figure import Figure

    columns = min(len(panels), PANELS_PER_ROW)
    rows = math.ceil(len(panels) / columns)
    png, pdf = io.BytesIO(), io.BytesIO()
    with style.context(["default", STYLE]), warnings.catch_warnings():
        # Names may be in a script that the font lacks, or too long to lay out. The figure still serves.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently|constrained_layout not")
        figure = Figure(figsize=(2.6 * columns + 2.2, height * rows), dpi=DPI, layout="constrained")
        for index, (title, panel) in enumerate(panels.items(), 1):
            panel(figure.add_subplot(rows, columns, index, title=printable(title)))
        _add_legend(figure, columns=columns + 2)
        figure.savefig(png, format="png")
        figure.set_layout_engine("none")  # The layout is done, and is the slowest part.
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return Picture(name, caption, figure.get_figwidth(), png.getvalue(), pdf.getvalue())


def _add_legend(figure: Figure, columns: int) -> None:
    # Lines carry their names as ids, since Matplotlib hides a label that starts with an underscore.
    lines = {name: line for axes in figure.axes for line in axes.lines if (name := line.get_gid())}
    if not lines:
        return
    legend = figure.legend(lines.values(), ["name"] * len(lines), loc="outside lower center", ncols=columns)
    for text, name in zip(legend.get_texts(), lines, strict=True):
        text.set_text(printable(name))
    figure.set_figheight(figure.get_figheight() + 0.2 * math.ceil(len(lines) / columns))
