"""Loaded models, so that a prediction touches neither the database nor the disk."""

import asyncio
import functools
import math
import threading
import time
import weakref
from dataclasses import dataclass
from typing import NamedTuple

import pandas  # noqa: F401 - or pyarrow would import it during the first request
import sqlalchemy as sa
from anyio import to_thread
from cachetools import FIFOCache, LRUCache

from models import artifact
from models.predictor import Predictor
from service.db.engine import Database
from service.ingest import Parsing
from service.predictions.json_input import JsonReader
from service.registry import files
from service.registry.lookup import find_model
from service.runtime.resources import resources
from service.storage.backends import Storage

# Bounds how long a name can lag if the hint about its change is lost.
REFERENCE_SECONDS = 0.5
MAX_REFERENCES = 10_000
# Python objects outweigh their JSON, and even the smallest model has some.
MANIFEST_EXPANSION = 10
SMALLEST_ENTRY = 64 * 1024
# The most cells of a request that the event loop will read, if some of them have to be converted.
INLINE_CELLS = 2000


@dataclass(frozen=True)
class ServedModel:
    id: str
    name: str
    version: int
    predictor: Predictor
    parsing: Parsing
    json_reader: JsonReader
    size: int


class Resolved(NamedTuple):
    model_id: str
    asked: float
    model: weakref.ref[ServedModel]
    """Spares the hot path a lock and a second look-up, and keeps nothing in memory."""


class ModelCache:
    def __init__(
        self, database: Database, storage: Storage, room: int, most_cells: float = INLINE_CELLS
    ) -> None:
        self._database, self._storage, self._most_cells = database, storage, most_cells
        # One model larger than the whole cache is still kept, alone.
        self._models = LRUCache[str, ServedModel](room, lambda model: min(model.size, room))
        # Reading this kind changes nothing in it, and so needs no lock.
        self._references = FIFOCache[str, Resolved](MAX_REFERENCES)
        self._changed = 0.0
        self._lock = threading.Lock()
        self._turns = weakref.WeakValueDictionary[str, asyncio.Lock]()

    async def get(self, reference: str) -> ServedModel:
        """Of many requests that miss at once, one asks the database and the rest wait for it."""
        if model := self._peek(reference):
            return model
        async with self._turns.setdefault(reference, asyncio.Lock()):
            return self._peek(reference) or await to_thread.run_sync(self.load, reference)

    def _peek(self, reference: str) -> ServedModel | None:
        fresh_since = max(self._changed, time.monotonic() - REFERENCE_SECONDS)
        known = self._known(reference)
        return known.model() if known and known.asked > fresh_since else None

    def _known(self, reference: str) -> Resolved | None:
        try:
            return self._references[reference]  # `get` looks twice, so it may meet an eviction
        except KeyError:
            return None

    def load(self, reference: str) -> ServedModel:
        """Ask the database what the reference means. While it is away, the last answer holds."""
        asked = time.monotonic()
        try:
            with self._database.begin() as session:
                model_id = find_model(session, reference).id
        except sa.exc.OperationalError:
            if not (known := self._known(reference)):
                raise
            model_id, asked = known.model_id, time.monotonic()
        model = self.by_id(model_id)
        with self._lock:
            self._references[reference] = Resolved(model_id, asked, weakref.ref(model))
        return model

    def by_id(self, model_id: str) -> ServedModel:
        """For work under way, which has already found that the model exists."""
        with self._lock:
            model = self._models.get(model_id)
        return model or self._read(model_id)

    def forget_references(self) -> None:
        self._changed = time.monotonic()

    def _read(self, model_id: str) -> ServedModel:
        with self._database.begin() as session:
            row = find_model(session, model_id, with_card=True)
        stored = files.fetch(self._storage, model_id)
        size = SMALLEST_ENTRY + MANIFEST_EXPANSION * len(stored.manifest) + len(stored.weights)
        predictor = artifact.load(stored)
        reader = JsonReader(predictor.manifest.encoder, self._most_cells)
        parsing = Parsing.model_validate(row.card["parsing"])
        model = ServedModel(row.id, row.name, row.version, predictor, parsing, reader, size)
        with self._lock:
            self._models[model_id] = model
        return model


@functools.cache
def process_model_cache() -> ModelCache:
    """An assistant's cache. It hears of no changes, so it is never asked through `get`."""
    settings, database, storage = resources()
    return ModelCache(database, storage, settings.model_cache_bytes, most_cells=math.inf)
