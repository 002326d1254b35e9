"""What a benchmark is given to work with."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tests.support.processes import Gradfit, environment

MIN_SCALED_SIZE = 200
# With SEED set, synthetic tables are the same in every run, and jobs on public tables use it too.
SEED = int(os.environ["SEED"]) if "SEED" in os.environ else None
# Jobs name their model's type, so that a benchmark's work does not depend on the server's default.
LINEAR = {"type": "linear"}
DEFAULT_MLP = {"type": "mlp"}


@dataclass(frozen=True)
class BenchmarkContext:
    """A scratch folder, the command line's options, and the gradfit installation to measure."""

    folder: Path
    scale: float
    executable: Path
    with_peers: bool

    def scaled(self, size: int) -> int:
        """A number of rows, epochs or jobs, shrunk by `--scale`."""
        return max(MIN_SCALED_SIZE, round(size * self.scale))

    def start(self, *arguments: str, **settings: object) -> Gradfit:
        """Start a server or a worker. Entering the result waits until it is ready."""
        return Gradfit(self.folder, *arguments, executable=self.executable, **settings)

    def run_command(self, server: Gradfit, *arguments: object) -> None:
        """Run a client command, such as `gradfit list`, against `server`."""
        command = [self.executable, *map(str, arguments)]
        subprocess.run(command, env=environment(url=server.url), capture_output=True, check=True)
