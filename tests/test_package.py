import ast
import subprocess
import sys
from pathlib import Path

import pytest

import jaxlin as jl

ROOT = Path(jl.__file__).parent
LAYERS = [
    "_extras",
    "_progress",
    "_warnings",
    "_labels",
    "losses",
    "_jax",
    "_linalg",
    "_model",
    "_input",
    "features",
    "_problem",
    "_methods",
    "_fit",
    "_infer",
    "_study",
    "frames",
    "plot",
    "estimators",
]


def imported_layers(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("jaxlin"):
            assert node.level == 0
            yield from node.module.split(".")[1:2] or [alias.name for alias in node.names]


def test_imports_go_one_way():
    for path in set(ROOT.rglob("*.py")) - {ROOT / "__init__.py"}:
        layer = path.relative_to(ROOT).parts[0].removesuffix(".py")
        allowed = LAYERS[: LAYERS.index(layer) + 1]
        public = jl.__all__ if LAYERS.index(layer) > LAYERS.index("_study") else []
        assert set(imported_layers(path)) <= {*allowed, *public}, path


def test_import_is_light_and_a_missing_extra_is_named():
    script = """
import sys, jax
before = dict(jax.config.values)
import jaxlin
assert before.items() <= dict(jax.config.values).items()
extras = {"pandas", "formulaic", "narwhals", "matplotlib", "sklearn", "optax", "tqdm"}
assert not extras & set(sys.modules), extras & set(sys.modules)
sys.modules.update(dict.fromkeys(extras))
for name in ("frames", "plot", "estimators"):
    try:
        getattr(jaxlin, name)
    except ImportError as error:
        print(error)
"""
    run = subprocess.run(
        [sys.executable, "-c", script], cwd=ROOT.parent, capture_output=True, text=True, timeout=120
    )
    assert run.returncode == 0, run.stderr
    for extra in ("frames", "plot", "estimators"):
        assert f'pip install ".[{extra}]"' in run.stdout


def test_unknown_attribute():
    with pytest.raises(AttributeError):
        _ = jl.nothing
