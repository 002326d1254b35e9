"""The warm-up of the API's pool processes.

The API's fork server imports this module, so every child starts with its imports done.
"""

import tempfile
from pathlib import Path

import service.predictions.routes
import service.registry.bundles  # noqa: F401
from service.ingest import Limits, ReadOptions, ingest
from service.predictions.cache import process_model_cache


def warm_up() -> None:
    """Open the model cache and read a tiny table, so that no request pays for a first use."""
    process_model_cache()
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "table.csv")
        source.write_text("a,b,c\n1.5,x,2024-01-31\n2,y,2024-02-01\n")
        ingest(source, source.with_suffix(".arrow"), ReadOptions(), Limits())
