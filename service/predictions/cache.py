"""The cache of loaded models, so that a prediction touches neither the database nor the disk."""

import asyncio
import functools
import math
import threading
import time
import weakref
from dataclasses import dataclass
from typing import NamedTuple

import pandas  # noqa: F401 - pyarrow would otherwise import it during the first request
import sqlalchemy as sa
from anyio import to_thread
from cachetools import FIFOCache, LRUCache

from models.export import artifact
from models.predictor import Predictor
from service.db.engine import Database
from service.http.context import Notifications
from service.ingest import Parsing
from service.predictions.json_input import JsonReader
from service.registry import files
from service.registry.lookup import find_model
from service.runtime.resources import resources
from service.storage.backends import Storage

# How long a reference may keep its old meaning if the notification of a change is lost.
REFERENCE_TTL_SECONDS = 0.5
MAX_REFERENCES = 10_000
# A loaded model's size is estimated from its files. Python objects are about this many times as
# large as their JSON, and every model has a fixed overhead.
MANIFEST_EXPANSION = 10
MODEL_OVERHEAD_BYTES = 64 * 1024
# A request whose values need converting is read on the event loop only up to this many cells.
MAX_INLINE_CELLS = 2000


@dataclass(frozen=True)
class ServedModel:
    """A registered model, loaded and ready to predict."""

    id: str
    name: str
    version: int
    predictor: Predictor
    parsing: Parsing
    """How its training file was read, which also applies to files sent for prediction."""
    json_reader: JsonReader
    size: int
    """Its estimated size in memory, in bytes."""


class _Resolution(NamedTuple):
    """The model that a reference meant at one moment."""

    model_id: str
    resolved_at: float
    model: weakref.ref[ServedModel]
    """It saves a locked look-up by id, and is weak so that an evicted model is freed."""


class ModelCache:
    """An LRU cache of loaded models by id, with a short-lived cache of what references mean.

    A model never changes, but a reference such as `name@alias` can move to another model. So a
    reference is resolved again after any change to the database, and at its time to live.
    """

    def __init__(
        self,
        database: Database,
        storage: Storage,
        max_bytes: int,
        notifications: Notifications,
        max_converted_cells: float = MAX_INLINE_CELLS,
    ) -> None:
        self._database = database
        self._storage = storage
        self._notifications = notifications
        self._max_converted_cells = max_converted_cells
        # Sizes are capped, so that a model larger than the whole cache is still kept, alone.
        self._models = LRUCache[str, ServedModel](
            max_bytes, getsizeof=lambda model: min(model.size, max_bytes)
        )
        # Unlike an LRU cache, a FIFO cache is not changed by a read, so reads need no lock.
        self._resolutions = FIFOCache[str, _Resolution](MAX_REFERENCES)
        self._lock = threading.Lock()
        self._loading_locks = weakref.WeakValueDictionary[str, asyncio.Lock]()

    async def get(self, reference: str) -> ServedModel:
        """The model that a reference means. Concurrent misses share one database query."""
        if model := self._get_if_fresh(reference):
            return model
        async with self._loading_locks.setdefault(reference, asyncio.Lock()):
            if model := self._get_if_fresh(reference):
                return model
            return await to_thread.run_sync(self.load, reference)

    def load(self, reference: str) -> ServedModel:
        """Resolve a reference in the database. During an outage, its last meaning is used."""
        resolved_at = time.monotonic()
        try:
            with self._database.begin() as session:
                model_id = find_model(session, reference).id
        except sa.exc.OperationalError:
            previous = self._last_resolution(reference)
            if previous is None:
                raise
            model_id = previous.model_id
            # The failure may have taken longer than the time to live.
            resolved_at = time.monotonic()
        model = self.by_id(model_id)
        with self._lock:
            self._resolutions[reference] = _Resolution(model_id, resolved_at, weakref.ref(model))
        return model

    def by_id(self, model_id: str) -> ServedModel:
        """The model with this id. If it is cached, nothing checks that it still exists."""
        with self._lock:
            model = self._models.get(model_id)
        return model or self._read(model_id)

    def _get_if_fresh(self, reference: str) -> ServedModel | None:
        fresh_since = max(self._notifications.last_change, time.monotonic() - REFERENCE_TTL_SECONDS)
        resolution = self._last_resolution(reference)
        if resolution is None or resolution.resolved_at <= fresh_since:
            return None
        return resolution.model()

    def _last_resolution(self, reference: str) -> _Resolution | None:
        # Not `get`, which tests for the key first: another thread could then evict it.
        try:
            return self._resolutions[reference]
        except KeyError:
            return None

    def _read(self, model_id: str) -> ServedModel:
        with self._database.begin() as session:
            row = find_model(session, model_id, with_card=True)
        stored = files.fetch(self._storage, model_id)
        predictor = artifact.load(stored)
        size = (
            MODEL_OVERHEAD_BYTES + MANIFEST_EXPANSION * len(stored.manifest) + len(stored.weights)
        )
        model = ServedModel(
            id=row.id,
            name=row.name,
            version=row.version,
            predictor=predictor,
            parsing=Parsing.model_validate(row.card["parsing"]),
            json_reader=JsonReader(predictor.manifest.preprocessor, self._max_converted_cells),
            size=size,
        )
        with self._lock:
            self._models[model_id] = model
        return model


@functools.cache
def process_model_cache() -> ModelCache:
    """A child process's cache. No notifications reach it, so use `load` or `by_id`, not `get`."""
    settings, database, storage = resources()
    return ModelCache(
        database, storage, settings.model_cache_bytes, Notifications(), max_converted_cells=math.inf
    )
