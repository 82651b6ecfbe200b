"""Run the Python examples of the README and of each page, from a temporary directory with the example data."""

import contextlib
import re
import shutil
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]:
    examples = re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
    print(f"{page.name}: {len(examples)} examples", flush=True)
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        shutil.copytree(ROOT / "examples", "examples")
        exec(compile("\n".join(examples), page.name, "exec"), {"__name__": "__main__"})
