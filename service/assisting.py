"""What an assistant has loaded and done before its first request."""

import tempfile
from pathlib import Path

import service.predictions.routes
import service.registry.bundles  # noqa: F401
from service.predictions.cache import own_models
from service.reading import Limits, ReadOptions, ingest


def warm_up() -> None:
    own_models()
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "table.csv")
        source.write_text("a,b,c\n1.5,x,2024-01-31\n2,y,2024-02-01\n")
        ingest(source, source.with_suffix(".arrow"), ReadOptions(), Limits())
