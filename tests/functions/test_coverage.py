"""The page of supported functions is current, and nothing in the table goes untested."""

import operator
import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import catalog

from numhlo.tracer import table

ROOT = Path(__file__).parents[2]
script = SimpleNamespace(**runpy.run_path(str(ROOT / "scripts" / "functions_page.py")))
# The functions of these modules take no arrays, and are tested by name in these files.
PYTHON_MODULES = ("builtins", "_operator", "math", "cmath")
PYTHON_TESTS = ("test_operators.py", "test_python_math.py")
STALE = "run `python scripts/functions_page.py`"


def listed(text):
    """Section by section, whether the page says that each name is supported."""
    found = {}
    for section in text.split("\n## ")[1:]:
        title, *paragraphs = section.split("\n\n")
        found[title] = {name: p.startswith("Supported") for p in paragraphs for name in re.findall("`(.+?)`", p)}
    return found


def test_at_least_95_percent_of_numpy_is_supported():
    verdicts = [found for names in script.counted().values() for found in names.values()]
    assert sum(verdicts) >= 0.95 * len(verdicts)


def test_the_page_is_current():
    """Other versions of NumPy and Python have other names, so there only the common ones are compared."""
    text = script.PAGE.read_text()
    written, now = listed(text), script.sections()
    assert now.keys() <= written.keys(), STALE
    for title, names in now.items():
        stated = {name: written[title].get(name, False) for name in names}
        known = [name for name in names if name in written[title] or title.startswith("scipy")]
        assert [name for name in known if stated[name] != names[name]] == [], STALE
    verdicts = [found for title in script.COUNTED for found in written[title].values()]
    assert f"Of the {len(verdicts)} functions" in text
    assert f"**{sum(verdicts)} compile" in text


def test_every_entry_of_the_table_is_tested():
    """NumPy's and SciPy's need a case in the catalog. Names that share one implementation count once."""
    script.sections()  # loads the entries for SciPy
    tested = {entry.implementation for case in catalog.load() if (entry := table.lookup(case.function))}
    words = set(re.findall(r"\w+", "".join((Path(__file__).parent / name).read_text() for name in PYTHON_TESTS)))
    words |= {f"i{word.rstrip('_')}" for word in words if hasattr(operator, word)}  # tested beside the plain operators
    for function, entry in table.TABLE.items():
        owner = getattr(function, "__objclass__", function)
        has_own_tests = table.display_name(function).startswith(("numhlo.ops.", "numhlo.random."))
        if has_own_tests or (getattr(owner, "__module__", None) in PYTHON_MODULES and function.__name__ in words):
            tested.add(entry.implementation)
    assert [table.display_name(f) for f, entry in table.TABLE.items() if entry.implementation not in tested] == []
