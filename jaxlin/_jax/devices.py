"""The kind of device that programs are shaped for."""

import jax.extend.backend


def platform() -> str:
    """That of the default device. Unlike `jax.default_backend`, it heeds `jax.default_device`."""
    return jax.extend.backend.get_default_device().platform


def on_cpu() -> bool:
    return platform() == "cpu"
