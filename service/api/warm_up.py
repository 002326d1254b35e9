"""What an assistant has loaded and done before its first request."""

import tempfile
from pathlib import Path

import service.predictions.routes
import service.registry.bundles  # noqa: F401
from service.ingest import Limits, ReadOptions, ingest
from service.predictions.cache import process_model_cache


def warm_up() -> None:
    process_model_cache()
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "table.csv")
        source.write_text("a,b,c\n1.5,x,2024-01-31\n2,y,2024-02-01\n")
        ingest(source, source.with_suffix(".arrow"), ReadOptions(), Limits())
