"""Settings for the whole suite, whose time goes almost wholly on compiling."""

import gc
import os
from importlib.metadata import version

flags = "--xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1"
flags += " --xla_gpu_autotune_level=0 --xla_gpu_enable_triton_gemm=false"
flags += " --xla_gpu_force_compilation_parallelism=1"
if version("jaxlib").startswith("0.9."):
    flags += " --xla_cpu_use_fusion_emitters=false"
os.environ.setdefault("XLA_FLAGS", flags)
os.environ.setdefault("OMP_NUM_THREADS", "1")  # the workers already fill the cores
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the workers share one GPU
os.environ.setdefault("MPLBACKEND", "Agg")

import jax  # noqa: E402
import pytest  # noqa: E402

jax.config.update("jax_enable_x64", True)
gc.set_threshold(100_000, 50, 100)  # tracing makes many objects, and little garbage


@pytest.fixture
def on_the_cpu():
    """For a test of the shape that a program has there, on a machine that also has a GPU."""
    with jax.default_device("cpu"):
        yield
