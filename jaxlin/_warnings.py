"""Warnings that point at the caller's own line."""

import os
import sys
import warnings
from pathlib import Path


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the nearest frame outside this package."""
    package, frame, depth = f"{Path(__file__).parent}{os.sep}", sys._getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(package):
        frame, depth = frame.f_back, depth + 1
    warnings.warn(message, category, depth)
