"""The manual's examples run, and its API page is complete."""

import re
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import pytest

import jaxlin as jl

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """An empty working directory. Afterwards, undo what a page may have changed."""
    monkeypatch.chdir(tmp_path)
    x64 = jax.config.jax_enable_x64
    yield
    jax.config.update("jax_enable_x64", x64)
    plt.close("all")


@pytest.mark.usefixtures("scratch")
@pytest.mark.filterwarnings("error::jaxlin.FitWarning")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page):
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    examples = list(EXAMPLE.finditer(text))
    assert len(examples) == text.count("```python"), "An indented or unclosed block would not run."
    for example in examples:
        padding = "\n" * text.count("\n", 0, example.start(1))  # tracebacks cite the page's lines
        exec(compile(padding + example[1], str(page), "exec"), namespace)


def test_the_api_page_has_every_public_name():
    text = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    documented = set(re.findall(r"^::: jaxlin\.(\w+)$", text, re.MULTILINE))
    assert {*jl.__all__, "frames", "plot", "estimators"} == documented
