import argparse
import importlib
import os
import platform
import tempfile
from pathlib import Path

USUAL = ["trip", "predict", "history"]
LONG = ["accuracy", "scale"]

parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument("names", nargs="*", default=USUAL, help=f"any of {USUAL + LONG}")
names = parser.parse_args().names
if unknown := set(names) - {*USUAL, *LONG}:
    parser.error(f"there is no benchmark {unknown}")

print(f"{os.cpu_count()} {platform.machine()} cores, Python {platform.python_version()}")
for name in names:
    benchmark = importlib.import_module(f"benchmarks.{name}")
    print(f"\n{benchmark.__doc__.splitlines()[0]}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        benchmark.run(Path(folder))
