"""Timing, and printing Markdown tables. Linux only."""

import re
import time
from pathlib import Path

import jax


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def table(*headings):
    print()
    row(*headings)
    row("---", *["---:"] * (len(headings) - 1))


def timed(work):
    """The seconds that one call takes, and its result."""
    start = time.perf_counter()
    result = jax.block_until_ready(work())
    return time.perf_counter() - start, result


def seconds(work, repeats=3):
    """The best of a few calls, after one that may compile."""
    return min([timed(work)[0] for _ in range(repeats + 1)][1:])


def gigabytes(field="VmHWM"):
    """This process's peak memory, or with VmRSS its present memory."""
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e9


def reset_peak():
    Path("/proc/self/clear_refs").write_text("5")


def run_parts(parts, names):
    for name in names or parts:
        parts[name]()
