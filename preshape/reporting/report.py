"""One self-contained HTML page: the answer, the figures, the diagnostics and the methods."""

import base64
import io
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from preshape.io import Dataset
from preshape.reporting.formatting import HEADINGS

_FIGURE_SIZE, WIDE_FIGURE_SIZE = (7.0, 4.6), (6.4, 2.6)
_MAX_COLUMNS = 24
# Text is not converted to paths, so the browser supplies the glyphs; a fixed salt makes the output reproducible.
_SVG_SETTINGS: Any = {"svg.fonttype": "none", "svg.hashsalt": "preshape", "text.usetex": False, "text.parse_math": True}


@dataclass
class Plot:
    """A figure; ``draw(ax=...)`` renders it, and ``name`` is its file's stem."""

    name: str
    title: str
    caption: str
    draw: Callable[..., Any]
    size_inches: tuple[float, float] = _FIGURE_SIZE

    @cached_property
    def svg(self) -> bytes:
        figure, buffer = Figure(self.size_inches), io.BytesIO()
        with mpl.rc_context(_SVG_SETTINGS), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
            self.draw(ax=figure.add_axes((0, 0, 1, 1)))
            figure.savefig(buffer, format="svg", dpi=150, bbox_inches="tight", metadata={"Date": None})
        return buffer.getvalue()


@dataclass
class Table:
    """A table; the page shows its first ``max_rows`` rows if ``is_shown``, and otherwise lists its file."""

    name: str
    title: str
    caption: str
    frame: pd.DataFrame
    is_shown: bool = True
    max_rows: int = 30


class Section(list[Plot | Table]):
    """The figures and tables under one heading."""

    def add_plot(
        self, name: str, title: str, caption: str, draw: Callable, *args: Any, size: tuple[float, float] = _FIGURE_SIZE
    ) -> None:
        """Append the figure that ``draw(*args, ax=...)`` renders; ``size`` is in inches."""
        self.append(Plot(name, title, caption, partial(draw, *args), size))

    def add_table(self, name: str, title: str, caption: str, frame: pd.DataFrame, **options: Any) -> None:
        self.append(Table(name, title, caption, frame, **options))


class Report:
    """The results for ``data``: plain text, figures and tables, the ``summary`` and the files' ``writers``."""

    def __init__(self, title: str, data: Dataset) -> None:
        self.title, self.data, self.results, self.checks = title, data, Section(), Section()
        self.answer: list[str] = []
        self.warnings: list[str] = []
        self.diagnostics: list[str] = []
        self.settings: list[str] = []
        self.methods: list[str] = []
        self.files: dict[str, str] = {}
        self.writers: dict[str, Callable[[Path], None]] = {}
        counts = {} if data.groups is None else pd.Series(data.groups).value_counts().sort_index().to_dict()
        self.summary: dict[str, Any] = {"source": data.source, "n_specimens": len(data), "groups": counts}
        self.add_source("Read", data)

    def add_source(self, label: str, data: Dataset) -> None:
        """Describe ``data`` and what its reader inferred."""
        self.settings += [f"{label}: {repr(data).splitlines()[0].removeprefix('Dataset from ')}", *data.notes]

    def warn(self, message: str) -> None:
        """Print a warning and add it to the report, once."""
        if (message := " ".join(message.split())) not in self.warnings:
            self.warnings.append(message)
            print(f"warning: {message}", file=sys.stderr)

    def add_file(self, name: str, description: str, write: Callable[[Path], None]) -> None:
        """Register ``write(path)`` as the writer of the file ``name``."""
        self.writers[name], self.files[name] = write, description

    def render_html(self) -> str:
        environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
        environment.filters |= {"base64": lambda data: base64.b64encode(data).decode(), "format_table": _format_table}
        environment.tests["plot"] = lambda item: isinstance(item, Plot)
        template = files("preshape.reporting").joinpath("report.html").read_text("utf-8")
        return environment.from_string(template).render(report=self)


def _format_table(table: Table) -> dict[str, Any]:
    frame = table.frame
    full = frame if frame.index.name is None else frame.reset_index(allow_duplicates=True)
    visible = full.iloc[: table.max_rows, :_MAX_COLUMNS]
    return {
        "headings": [HEADINGS.get(name, str(name)) for name in visible.columns],
        "rows": [[_format_cell(value) for value in row] for row in visible.itertuples(index=False)],
        "full_size": None if visible.shape == full.shape else f"{len(full):,} rows and {full.shape[1]} columns",
    }


def _format_cell(value: Any) -> str:
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, float | np.floating):
        return (
            ""
            if np.isnan(value)
            else f"{value:,.0f}"
            if abs(float(value)) >= 1e4
            else np.format_float_positional(value, 3, False, False, "-")
            if abs(float(value)) >= 1e-5 or not value
            else f"{value:.2e}"
        )
    return str(value)
