import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression

from experiments.hosts import load_rows

ROOT = Path(__file__).parent.parent


def python(*arguments):
    environment = os.environ | {"PYTHONPATH": str(ROOT), "JAX_PLATFORMS": "cpu"}
    run = subprocess.run(
        [sys.executable, *arguments],
        cwd=ROOT,
        env=environment,
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert run.returncode == 0, run.stderr[-3000:]
    return run.stdout


@pytest.mark.parametrize("check", ["Auto", "Explicit", "lanes", "models", "accelerator"])
def test_on_four_virtual_devices(check):
    python("tests/on_four_devices.py", check)


def host_name_is_loopback():
    """gloo listens on whatever the host name resolves to."""
    try:
        return socket.gethostbyname(socket.gethostname()).startswith("127.")
    except OSError:
        return False


@pytest.mark.skipif(not host_name_is_loopback(), reason="the host name is not a loopback address")
def test_two_processes_fit_one_model():
    output = python("-m", "experiments.hosts", "--rows", "500")
    X, y = map(np.concatenate, zip(*(load_rows(i, 500, 0) for i in range(2)), strict=True))
    peer = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12).fit(X, y)
    assert_allclose(np.array(output.split("coef:")[1].split(), float), peer.coef_[0], rtol=1e-7)
