"""The HTML view, in a real browser where there is one."""

import base64
import hashlib
import html
import json
import os
import re
import runpy
import shutil
import subprocess
import sys

import numpy as np
import pytest

import numhlo

HOSTILE = "</script><script>document.title='run'</script><img src=x onerror=\"document.title='run'\">&amp; é"
SOURCE = f"""import numpy as np

def größe(x, é):
    y = np.tanh(x)  # {HOSTILE}
    unused = np.cos(x)
    while y.sum() < 9:
        y = y + é["</script>\\""]
    return y
"""
# Runs in the page, after its own script, and leaves what it saw in an attribute.
PROBE = """<script>
const texts = (selector) => [...document.querySelectorAll(selector)].map((each) => each.textContent);
const row = (pane, text) => [...document.querySelectorAll(pane + " div div")].find((x) => x.textContent.includes(text));
const chosen = () => ["#source", "#graph", "#stablehlo"].map((pane) => texts(pane + " .chosen"));
const seen = { title: document.title, heading: texts("h1"), files: texts("h3"), elements: texts("img, script").length };
row("#source", "np.tanh").click();
seen.fromSource = chosen();
seen.colours = ["np.tanh", "import"].map((text) => getComputedStyle(row("#source", text)).backgroundColor);
row("#stablehlo", "stablehlo.while").click();
seen.fromModule = chosen();
row("#graph", "tanh").dispatchEvent(new MouseEvent("mouseover", { bubbles: true }));
seen.hovered = texts("#source .hovered");
document.dispatchEvent(new KeyboardEvent("keydown", { key: "Escape" }));
seen.afterEscape = chosen();
seen.lefts = [...document.querySelectorAll("main section")].map((each) => each.getBoundingClientRect().left);
seen.removed = texts("#passes .old");
seen.requests = performance.getEntriesByType("resource").length;
seen.kernel = texts("#kernel")[0];
document.body.dataset.seen = JSON.stringify(seen);
</script>"""
NAME = 'l\'été & "co" <b>.py' if os.name == "posix" else "l'été & co.py"


@pytest.fixture(scope="module")
def lowered(tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / NAME
    path.write_text(SOURCE, "utf-8")
    return numhlo.compile(runpy.run_path(str(path))["größe"]).lower(np.ones(3), {'</script>"': np.ones(3)})


def rendered(page, folder):
    """The page's document once a browser has run its scripts."""
    browser = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if browser is None:
        pytest.skip("no Chromium on the PATH")
    (folder / "page.html").write_text(page, "ascii")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += " disable-sync dump-dom window-size=1400,900" + " no-sandbox" * (os.name == "posix" and os.geteuid() == 0)
    command = [browser, *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={folder / 'profile'}"]
    done = subprocess.run([*command, (folder / "page.html").as_uri()], capture_output=True, timeout=180, check=True)
    return done.stdout.decode()


@pytest.mark.engine("native")
def test_in_a_browser(lowered, tmp_path):
    """The page's policy admits the probe by its hash, and so still decides whether the page's own script runs."""
    digest = base64.b64encode(
        hashlib.sha256(PROBE.removeprefix("<script>").removesuffix("</script>").encode()).digest()
    )
    page = lowered.html().replace("script-src ", f"script-src 'sha256-{digest.decode()}' ", 1)
    document = rendered(page.replace("</body>", PROBE + "</body>"), tmp_path)
    seen = json.loads(html.unescape(re.search(r'data-seen="([^"]*)"', document)[1]))
    assert (seen["title"], seen["heading"], seen["files"]) == ("numhlo: größe", ["größe"], [NAME])
    assert (seen["elements"], seen["requests"]) == (2, 0)
    source, graph, module = seen["fromSource"]
    assert source == seen["hovered"] == [f"    y = np.tanh(x)  # {HOSTILE}"]
    assert ["tanh" in line for line in (*graph, *module)] == [True, True]
    assert seen["colours"][0] != seen["colours"][1]
    assert seen["fromModule"][0] == ["    while y.sum() < 9:"]
    assert any("while" in line for line in seen["fromModule"][1])
    assert seen["afterEscape"] == [[], [], []]
    assert seen["lefts"] == sorted(set(seen["lefts"]))
    assert any("cos" in line for line in seen["removed"])
    assert "define" in seen["kernel"] and "@tanh" in seen["kernel"]


def test_a_notebook_gets_the_same_page_in_a_sandbox(lowered):
    frame = re.fullmatch(
        r'<iframe [^<>]*sandbox="allow-scripts"[^<>]* srcdoc="([^"<>]*)"></iframe>', lowered._repr_html_()
    )
    assert html.unescape(frame[1]) == lowered.html()
    assert lowered.html().count("</script>") == 1


def test_names_stay_text_in_the_ir(lowered):
    from numhlo.runtime.jaxlib_adapter import mlir, new_mlir_context

    assert f"# {NAME}:4" in str(lowered.graph)
    with new_mlir_context():
        assert mlir.Module.parse(lowered.stablehlo).operation.verify()
    assert "tanh" in lowered.optimized_hlo


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_file_name_with_a_newline_and_a_stray_byte(tmp_path):
    path = tmp_path / "a\nb\\\udcff.py"
    path.write_text("def f(x):\n    return x * x\n")
    lowered = numhlo.compile(runpy.run_path(str(path))["f"]).lower(np.ones(2))
    assert len(str(lowered.graph).encode().splitlines()) == 3
    assert lowered.html().count('data-key="0"') == 3


def test_long_graphs_are_compared_too(lowered, monkeypatch):
    monkeypatch.setattr("numhlo.api.inspection.page._ALIGNED_LINES", 1)
    assert re.search(r'class="old">[^<]*= cos', lowered.html())
