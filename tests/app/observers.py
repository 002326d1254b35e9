"""Observers for tests. They are apart from the tests, since pool processes must import them."""

import json
import os
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class FileObserver:
    """An observer that appends each call to a file, where calls in any process can be read."""

    path: Path

    def __call__(self, model, inputs, result):
        call = {
            "pid": os.getpid(),
            "model_id": model.id,
            "numbers": inputs.cells.numbers.tolist(),
            "predictions": result.y_pred.ravel().tolist(),
        }
        with self.path.open("a") as file:
            print(json.dumps(call), file=file)

    def calls(self):
        if not self.path.exists():
            return []
        return [json.loads(line) for line in self.path.read_text().splitlines()]


def failing_observer(model, inputs, result):
    raise RuntimeError("this observer always fails")
