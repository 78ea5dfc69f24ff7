"""agrad beside PyTorch and HIPS autograd: `make bench`, or `make bench ARGS="chain mlp"`.

A ratio is agrad's figure over a peer's in the same round, so below 1 is better. It is printed as
the median over the rounds, with the quartiles in brackets.
"""

import argparse
import os
import platform
from importlib.metadata import version
from pathlib import Path

import numpy as np

from examples.benchmarks import harness
from examples.benchmarks.cases import CASES
from examples.benchmarks.chart import Row, draw


def main() -> None:
    parser = argparse.ArgumentParser("python -m examples.benchmarks", description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"some of: {', '.join(CASES)} (default: all)")
    parser.add_argument("--chart", type=Path, metavar="PNG", help="also draw the ratios")
    options = parser.parse_args()
    if unknown := [group for group in options.groups if group not in CASES]:
        parser.error(f"no group is called {unknown[0]!r}. Choose from: {', '.join(CASES)}.")

    versions = ", ".join(f"{name} {version(name)}" for name in ("numpy", "torch", "autograd"))
    print(f"{os.cpu_count()} cores, Python {platform.python_version()}, {versions}")
    rows = []
    for case in (case for group in options.groups or CASES for case in CASES[group]):
        print(f"\n{case.title}", flush=True)
        figures = harness.run(case)
        for name, own in figures.items():
            medians = ", ".join(f"{np.median(values):.4g} {unit}" for unit, values in own.items())
            print(f"  {name:<22}{medians}")
        for target in case.targets:
            peer, (low, middle, high) = harness.ratio(figures, target)
            verdict = "met" if middle <= target.limit else "MISSED"
            print(
                f"  {middle:.2f}x [{low:.2f}, {high:.2f}] {peer}, in {target.figure}: "
                f"the target of {target.limit}x is {verdict}",
                flush=True,
            )
            label = f"{case.title}{', memory' * (target.figure == 'MB')} / {peer}"
            rows.append(Row(label, low, middle, high, target.limit))
        for ceiling in case.ceilings:
            worst = figures["agrad"][ceiling.figure].max()
            verdict = "met" if worst <= ceiling.limit else "MISSED"
            print(
                f"  {worst:.2f} {ceiling.figure} in the worst round: "
                f"the target of {ceiling.limit} is {verdict}",
                flush=True,
            )
    if options.chart:
        draw(rows, options.chart)


if __name__ == "__main__":
    main()
