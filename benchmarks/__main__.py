import argparse
import os
import pkgutil
import platform
import tempfile
from pathlib import Path

# The benchmarks of each group, by module.
GROUPS = {
    "peers": {
        "trip": "large-trip small-trip",
        "fitting": "least-squares logistic descent mlp",
        "serving": "predict",
        "history": "history",
    },
    "wide": {
        "wide.tables": "rows columns levels classes text workbook parquet tuning epochs",
        "wide.operating": "lists postgres command-line start-up busy",
    },
    "long": {"accuracy": "accuracy", "scale": "scale", "choosing": "auto search workers"},
    "gpu": {"devices": "devices"},
}

members = {group: " ".join(modules.values()).split() for group, modules in GROUPS.items()}
functions = {
    name: f"benchmarks.{module}:{name.replace('-', '_')}"
    for modules in GROUPS.values()
    for module, names in modules.items()
    for name in names.split()
}
parser = argparse.ArgumentParser(
    prog="python -m benchmarks",
    epilog=" ".join(f"{group}: {', '.join(names)}." for group, names in members.items()),
)
parser.add_argument("names", nargs="*", default=["peers"], help="benchmarks, or groups of them")
parser.add_argument("--scale", type=float, default=1.0, help="shrinks large tables and long runs")
arguments = parser.parse_args()
chosen = [name for given in arguments.names for name in members.get(given, [given])]
if unknown := set(chosen) - functions.keys():
    parser.error(f"there is no benchmark {', '.join(unknown)}")

print(f"{os.cpu_count()} {platform.machine()} cores, Python {platform.python_version()}")
print("Figures are medians, with their ranges. Memory is the sum of each process's resident peak,")
print("so it counts mapped files, and a shared library once for each process.")
verdicts = []
for name in chosen:
    benchmark = pkgutil.resolve_name(functions[name])
    print(f"\n{name}: {benchmark.__doc__}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        verdicts += benchmark(Path(folder), arguments.scale) or []
if verdicts:
    print("\nAgainst the fastest peer", *verdicts, sep="\n  ")
