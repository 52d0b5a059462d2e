"""python -m tests.benchmarks [peers] [beside] [own_chat] [scale] [imports] [baseline --against REVISION]

Prints the tables of docs/performance.md. Needs Linux, `unshare`, `ip`, GNU time and, for the peers, npm.
"""

import argparse
import importlib
import tempfile
from pathlib import Path

import uvloop

from tests.benchmarks import programs
from tests.support.world import ROOT


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("parts", nargs="*", default=["peers", "beside", "own_chat", "scale", "imports"])
    parser.add_argument("--against", default="main")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if not arguments.inside:
        programs.install(peers="peers" in arguments.parts)
        if "baseline" in arguments.parts:
            programs.install_baseline(arguments.against)
        programs.enter_loopback_namespace()
    for part in arguments.parts:
        # Not in /tmp, which can be in memory, where a sync costs nothing.
        with (
            tempfile.TemporaryDirectory(dir=ROOT / ".cache") as home,
            programs.Programs(Path(home)) as running,
        ):
            uvloop.run(importlib.import_module(f"tests.benchmarks.{part}").report(running))
        print()


main()
