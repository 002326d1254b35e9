"""The entry point of the worker that `gradfit serve` starts: see `supervisor`.

The one argument is a file descriptor, which the worker closes once it is ready.
"""

import os
import sys
import threading

from service.runtime.logging import configure_logging
from service.settings import Settings
from service.worker.main import WorkerProcess


def main(ready_descriptor: int) -> None:
    settings = Settings()
    configure_logging(settings)
    worker = WorkerProcess(settings)

    def stop_with_parent() -> None:
        # Standard input is a pipe from the parent, so this returns however the parent ends.
        os.read(sys.stdin.fileno(), 1)
        worker.stop.set()

    threading.Thread(target=stop_with_parent, name="parent", daemon=True).start()
    worker.run(on_ready=lambda: os.close(ready_descriptor))


if __name__ == "__main__":
    main(int(sys.argv[1]))
