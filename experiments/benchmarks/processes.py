"""Fresh processes with no compilation cache, which may import an earlier commit's jaxlin."""

import contextlib
import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[2]


def _without_cache() -> None:
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"


def in_new_process(fn: Callable[..., Any], *args: Any, tree: Path = ROOT) -> Any:
    """`fn(*args)`, with jaxlin imported from `tree`. The new process copies this one's path."""
    _without_cache()
    sys.path.insert(0, str(tree))
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(fn, *args).result()
    finally:
        sys.path.remove(str(tree))


def run_script(path: Path, tree: Path = ROOT) -> str:
    """What a script prints, with jaxlin imported from `tree`."""
    _without_cache()
    folders = os.pathsep.join(filter(None, [str(tree), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": folders}
    return subprocess.check_output([sys.executable, path], env=environment, text=True)


@contextlib.contextmanager
def checked_out(commit: str | None) -> Iterator[Path | None]:
    """A temporary folder that holds the package as it was at `commit`, if one is given."""
    if commit is None:
        yield None
        return
    archive = subprocess.check_output(["git", "archive", commit, "jaxlin"], cwd=ROOT)
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        yield Path(folder)


def peak_gigabytes() -> float:
    """This process's own peak. On Linux `getrusage` would count its parent's too."""
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e9
