"""Writes a finished run's files and formats its terminal output."""

import json
import math
import shutil
import sys
import textwrap
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from preshape.cli.output_directory import SUMMARY_FILENAME, OutputDirectory
from preshape.cli.run import Run
from preshape.io import write_table
from preshape.reporting.report import Plot


def write_results(run: Run, output: OutputDirectory) -> str:
    """Write every file, and return the text of summary.json."""
    staging_directory, writers = run.work_directory / "staging", dict(run.writers)
    for items in (run.results, run.checks):
        for item in list(items):
            if not isinstance(item, Plot):
                writers[f"tables/{item.name}.csv"] = partial(write_table, table=item.frame)
                if not item.is_shown:
                    run.files[f"tables/{item.name}.csv"] = f"{item.title}. {item.caption}"
                continue
            try:
                writers[f"figures/{item.name}.svg"] = partial(Path.write_bytes, data=item.svg)  # type: ignore[assignment]
            except (ValueError, ArithmeticError, LookupError) as error:  # a failed figure must not lose the results
                items[:] = [other for other in items if other is not item]
                run.warn(f"The figure {item.title!r} could not be drawn: {error}")
    run.files[SUMMARY_FILENAME] = "The answer, the diagnostics and the settings, for programs."
    names = [*writers, "report.html", SUMMARY_FILENAME]
    summary = run.summary | {"answer": run.answer, "warnings": run.warnings, "files": names}
    text = json.dumps(_to_json_types(summary), indent=2, allow_nan=False) + "\n"

    shutil.rmtree(staging_directory, ignore_errors=True)
    staging_directory.mkdir()
    for name, write in writers.items():
        (staging_directory / name).parent.mkdir(exist_ok=True)
        write(staging_directory / name)
    (staging_directory / "report.html").write_text(run.render_html(), "utf-8", "backslashreplace")
    (staging_directory / SUMMARY_FILENAME).write_text(text, "utf-8")
    output.commit_files(staging_directory, names)
    return text


def format_terminal_output(run: Run, output: OutputDirectory) -> str:
    """The answer, the diagnostics and the settings, escaped for the terminal's encoding."""
    width = min(shutil.get_terminal_size((110, 24)).columns, 110)
    parts = [run.answer, run.diagnostics, run.settings]
    paragraphs = [
        "\n".join(textwrap.fill(line, width, subsequent_indent="  ", break_on_hyphens=False) for line in lines)
        for lines in parts
        if lines
    ]
    text = "\n\n".join([*paragraphs, f"Report: {output.path / 'report.html'}\n"])
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def _to_json_types(value: Any) -> Any:
    """The same value in JSON's types, with null for non-finite floats."""
    if isinstance(value, pd.DataFrame):
        value = (value if value.index.name is None else value.reset_index()).to_dict("records")
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(name): _to_json_types(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_json_types(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
