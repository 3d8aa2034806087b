"""Settings for the whole suite, whose time goes almost wholly on compiling."""

import gc
import os
from importlib.metadata import version

flags = "--xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1"
if version("jaxlib").startswith("0.9."):
    flags += " --xla_cpu_use_fusion_emitters=false"
os.environ.setdefault("XLA_FLAGS", flags)
os.environ.setdefault("OMP_NUM_THREADS", "1")  # the workers already fill the cores
os.environ.setdefault("MPLBACKEND", "Agg")

import jax  # noqa: E402

jax.config.update("jax_enable_x64", True)
gc.set_threshold(100_000, 50, 100)  # tracing makes many objects, and little garbage
