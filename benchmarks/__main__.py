"""The command that runs benchmarks: `python -m benchmarks --help`."""

import argparse
import os
import platform
import shutil
import tempfile
from pathlib import Path

from benchmarks import (
    accuracy,
    devices,
    first_prediction,
    growth,
    history,
    jobs,
    large_table,
    model_selection,
    operations,
    predictions,
)
from benchmarks.support.context import BenchmarkContext
from tests.support.processes import GRADFIT

# A benchmark is a function of a `BenchmarkContext`. It may return verdicts on its targets.
GROUPS = {
    "peers": {
        "large-file": first_prediction.large_file,
        "small-file": first_prediction.small_file,
        "least-squares": jobs.least_squares,
        "logistic": jobs.logistic,
        "descent": jobs.descent,
        "mlp": jobs.mlp,
        "predict": predictions.predict,
        "history": history.history,
    },
    "growth": {
        "rows": growth.rows,
        "columns": growth.columns,
        "levels": growth.levels,
        "classes": growth.classes,
        "text": growth.text,
        "workbook": growth.workbook,
        "parquet": growth.parquet,
        "tuning": growth.tuning,
        "epochs": growth.epochs,
    },
    "operations": {
        "command-line": operations.command_line,
        "start-up": operations.start_up,
        "busy": operations.busy,
    },
    "long": {
        "accuracy": accuracy.accuracy,
        "scale": large_table.large_table,
        "auto": model_selection.auto,
        "search": model_selection.search,
        "workers": model_selection.workers,
        "lists": operations.lists,
        "postgres": operations.postgres,
    },
    "gpu": {"devices": devices.devices},
}
BENCHMARKS = {name: function for group in GROUPS.values() for name, function in group.items()}


def parse_arguments() -> argparse.Namespace:
    """The command's arguments, with each group in `names` replaced by its benchmarks."""
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        epilog=" ".join(f"{group}: {', '.join(names)}." for group, names in GROUPS.items()),
    )
    parser.add_argument("names", nargs="*", default=["peers"], help="benchmarks, or groups of them")
    parser.add_argument(
        "--scale", type=float, default=1.0, help="shrink large tables and long runs"
    )
    parser.add_argument(
        "--gradfit",
        type=executable,
        default=GRADFIT,
        metavar="EXECUTABLE",
        help="the gradfit command to measure, by default this environment's",
    )
    parser.add_argument("--no-peers", action="store_true", help="measure gradfit alone")
    arguments = parser.parse_args()
    arguments.names = [name for given in arguments.names for name in GROUPS.get(given, [given])]
    unknown = [name for name in arguments.names if name not in BENCHMARKS]
    if unknown:
        parser.error(f"there is no benchmark {', '.join(unknown)}")
    return arguments


def executable(command: str) -> Path:
    path = shutil.which(command)
    if path is None:
        raise argparse.ArgumentTypeError(f"{command} is not an executable")
    return Path(path).absolute()


def main() -> None:
    arguments = parse_arguments()
    print(f"{os.cpu_count()} {platform.machine()} cores, Python {platform.python_version()}")
    print(f"Measuring {arguments.gradfit}")
    print(
        "Times are medians, with their ranges. Memory is the sum of each process's resident peak,"
    )
    print("so it counts mapped files, and a shared library once for each process.")
    verdicts = []
    for name in arguments.names:
        benchmark = BENCHMARKS[name]
        print(f"\n{name}: {benchmark.__doc__}", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            context = BenchmarkContext(
                Path(folder), arguments.scale, arguments.gradfit, with_peers=not arguments.no_peers
            )
            verdicts += benchmark(context) or []
    if verdicts:
        print("\nAgainst the fastest peer", *verdicts, sep="\n  ")


if __name__ == "__main__":
    main()
