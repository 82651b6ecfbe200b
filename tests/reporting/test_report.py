import base64
import re

import numpy as np
import pandas as pd

from preshape import Dataset
from preshape.reporting.report import Report

DATA = Dataset([np.eye(2)], ["a"])


def test_page_is_escaped_and_self_contained():
    name = "<b>&"
    report = Report(name, DATA)
    report.results.add_plot("figure", name, name, lambda ax: ax.set_title("漢字"))
    report.checks.add_table("table", name, name, pd.DataFrame({name: [name]}))
    report.answer = report.warnings = report.diagnostics = report.settings = report.methods = [name]
    report.files[name] = name
    page = report.render_html()
    assert "<b>" not in page
    assert page.count("&lt;b&gt;&amp;") == 16
    (source,) = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert "漢字" in base64.b64decode(source.removeprefix("data:image/svg+xml;base64,")).decode()


def test_truncated_table_states_its_size():
    report = Report("", DATA)
    report.results.add_table("table", "", "", pd.DataFrame({"x": range(1000)}))
    page = report.render_html()
    assert page.count("<td>") == 30
    assert "all 1,000 rows" in page
