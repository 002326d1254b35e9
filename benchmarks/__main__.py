import argparse
import os
import pkgutil
import platform
import tempfile
from pathlib import Path

GROUPS = {
    "peers": [
        "trip:large_trip",
        "trip:small_trip",
        "fitting:least_squares",
        "fitting:logistic",
        "fitting:descent",
        "fitting:mlp",
        "serving:predict",
        "history:history",
    ],
    "long": ["accuracy:accuracy", "scale:scale"],
}


def name_of(benchmark: str) -> str:
    return benchmark.partition(":")[2].replace("_", "-")


choices = GROUPS | {name_of(each): [each] for group in GROUPS.values() for each in group}
parser = argparse.ArgumentParser(
    prog="python -m benchmarks",
    epilog=" ".join(f"{name}: {', '.join(map(name_of, group))}." for name, group in GROUPS.items()),
)
parser.add_argument("names", nargs="*", default=["peers"], help="benchmarks, or groups of them")
parser.add_argument("--scale", type=float, default=1.0, help="shrinks large tables and long runs")
arguments = parser.parse_args()
if unknown := set(arguments.names) - choices.keys():
    parser.error(f"there is no benchmark {', '.join(unknown)}")

print(f"{os.cpu_count()} {platform.machine()} cores, Python {platform.python_version()}")
print("Each figure is a median, with its range. Memory is the peak resident in all processes.")
verdicts = []
for chosen in (each for name in arguments.names for each in choices[name]):
    benchmark = pkgutil.resolve_name(f"benchmarks.{chosen}")
    print(f"\n{name_of(chosen)}: {benchmark.__doc__}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        verdicts += benchmark(Path(folder), arguments.scale) or []
if verdicts:
    print("\nAgainst the fastest peer", *verdicts, sep="\n  ")
