"""Every Python block of the README and the manual runs as a script."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
BLOCKS = {
    f"{page.name}-{number}": block
    for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))
    for number, block in enumerate(re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S), 1)
}


@pytest.mark.filterwarnings("default::numhlo.FallbackWarning")
@pytest.mark.parametrize("name", BLOCKS)
def test_example_runs(name, tmp_path):
    script = tmp_path / "example.py"
    script.write_text(BLOCKS[name], "utf-8")
    runpy.run_path(str(script), run_name="__main__")
