"""Types for command-line flags, which turn a senseless value into a usage error."""

import argparse


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)


def seed(text: str) -> int:
    if abs(int(text)) >= 2**63:
        raise argparse.ArgumentTypeError("must fit in 64 bits")
    return int(text)
