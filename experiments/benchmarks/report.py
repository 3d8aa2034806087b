"""The benchmark's tables and its figure."""

import os
from pathlib import Path

import jax
import pandas as pd

from experiments.benchmarks.measure import Row

# Each ratio's numerator and denominator. Only for a speed-up is higher better.
RATIOS = {
    "first_ratio": ("first_s", "peer_s"),
    "speedup": ("peer_s", "warm_s"),
    "jit_ratio": ("jit_first_s", "baseline_first_s"),
    "fast_ratio": ("fast_first_s", "baseline_first_s"),
    "warm_ratio": ("warm_s", "baseline_warm_s"),
}
TABLES = {
    "The first call by plain vmap on NumPy arrays, and the warm time under jit": (
        "first_s first_ratio warm_s speedup peer_s peer threads gap agrees skglm_s"
    ),
    "A second plain call, and the process's peak memory: plain, and under jit": (
        "second_s first_gb peak_gb"
    ),
    "Inside a caller's jit, with the default solver and with fast(); ratios are to the baseline": (
        "jit_first_s fast_first_s baseline_first_s jit_ratio fast_ratio "
        "fast_warm_s baseline_warm_s warm_ratio"
    ),
}


def show(title: str, table: pd.DataFrame) -> None:
    print(f"\n{title}\n{table.to_string(index=False, float_format='{:.3g}'.format, na_rep='-')}")


def report(scripts: list[Row], workloads: list[Row], out: Path) -> None:
    """Print what was measured, and save it in `out`."""
    print(f"\njax {jax.__version__} on {jax.devices()[0].device_kind}, {os.cpu_count()} cores")
    out.mkdir(parents=True, exist_ok=True)
    if scripts:
        show("Whole scripts, in fresh processes", pd.DataFrame(scripts))
        pd.DataFrame(scripts).to_csv(out / "first_call.csv", index=False)
    if workloads:
        table = pd.DataFrame(workloads)
        for ratio, (above, below) in RATIOS.items():
            if above in table and below in table:
                table[ratio] = table[above] / table[below]
        for title, columns in TABLES.items():
            if present := [column for column in columns.split() if column in table]:
                show(title, table[["workload", *present]])
        table.to_csv(out / "benchmark.csv", index=False)
        if "peer_s" in table and ("first_s" in table or "warm_s" in table):
            chart(table, out / "benchmark.png")
    print(f"\nWrote the results in {out}")


def chart(table: pd.DataFrame, path: Path) -> None:
    import matplotlib.pyplot as plt

    from jaxlin.plot import COLORS

    times = {"first_s": "first call", "warm_s": "warm"}
    shown = [column for column in times if column in table]
    size = (2 + 3.5 * len(shown), 0.9 + 0.35 * len(table))
    figure, axes = plt.subplots(
        1, len(shown), figsize=size, sharey=True, squeeze=False, layout="constrained"
    )
    for ax, column, color in zip(axes[0], shown, COLORS, strict=False):
        speedup = table.peer_s / table[column]
        bars = ax.barh(table.workload, speedup.fillna(1) - 1, left=1, color=color)
        labels = [f"{ratio:.{2 + (ratio >= 99.5)}g}×" if ratio > 0 else "" for ratio in speedup]
        ax.bar_label(bars, labels, padding=3)
        ax.axvline(1, color="black", linewidth=0.8)
        low, high = min(1, speedup.min()), max(1, speedup.max())
        room = 2 * (high / low) ** 0.3  # for the labels
        ax.set(xscale="log", xlim=(low / room, high * room))
        ax.set_xlabel(f"fastest peer's time ÷ jaxlin's, {times[column]}")
    axes[0, 0].invert_yaxis()
    figure.savefig(path, dpi=110)
