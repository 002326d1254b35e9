"""Loaded models, so that a prediction touches neither the database nor the disk."""

import asyncio
import functools
import threading
import time
from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakValueDictionary

import sqlalchemy as sa
from anyio import to_thread
from cachetools import LRUCache

from models import artifact
from models.predictor import Predictor
from service.database import Database
from service.predictions.json_input import JsonReader
from service.reading import Parsing
from service.registry import files
from service.registry.operations import find_model
from service.resources import resources
from service.storage import Storage

# Bounds how long a name can lag if the hint about its change is lost.
REFERENCE_SECONDS = 0.5
MAX_REFERENCES = 10_000
# Python objects outweigh their JSON, and even the smallest model has some.
MANIFEST_EXPANSION = 10
SMALLEST_ENTRY = 64 * 1024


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


class ModelCache:
    def __init__(self, database: Database, storage: Storage, room: int) -> None:
        self._database, self._storage, self._room = database, storage, room
        # One model larger than the whole cache is still kept, alone.
        self._models = LRUCache[str, ServedModel](room, lambda model: min(model.size, room))
        self._references = LRUCache[str, Resolved](MAX_REFERENCES)
        self._changed = 0.0
        self._lock = threading.Lock()
        self._turns = WeakValueDictionary[str, asyncio.Lock]()

    async def get(self, reference: str) -> ServedModel:
        """Of many requests that miss at once, one asks the database and the rest wait for it."""
        if model := self._peek(reference):
            return model
        async with self._turns.setdefault(reference, asyncio.Lock()):
            return self._peek(reference) or await to_thread.run_sync(self.load, reference)

    def _peek(self, reference: str) -> ServedModel | None:
        fresh_since = max(self._changed, time.monotonic() - REFERENCE_SECONDS)
        with self._lock:
            known = self._references.get(reference)
            return self._models.get(known.model_id) if known and known.asked > fresh_since else None

    def load(self, reference: str) -> ServedModel:
        """Ask the database what the reference means. While it is away, the last answer holds."""
        asked = time.monotonic()
        try:
            with self._database.begin() as session:
                known = Resolved(find_model(session, reference).id, asked)
        except sa.exc.OperationalError:
            if reference not in self._references:
                raise
            with self._lock:
                known = self._references[reference]._replace(asked=time.monotonic())
        with self._lock:
            self._references[reference], model = known, self._models.get(known.model_id)
        return model or self._read(known.model_id)

    def forget_references(self) -> None:
        self._changed = time.monotonic()

    def _read(self, model_id: str) -> ServedModel:
        with self._database.begin() as session:
            row = find_model(session, model_id, with_card=True)
        stored = files.fetch(self._storage, model_id)
        size = SMALLEST_ENTRY + MANIFEST_EXPANSION * len(stored.manifest) + len(stored.weights)
        predictor = artifact.load(stored)
        reader = JsonReader(predictor.manifest.encoder)
        parsing = Parsing.model_validate(row.card["parsing"])
        model = ServedModel(row.id, row.name, row.version, predictor, parsing, reader, size)
        with self._lock:
            self._models[model_id] = model
        return model


@functools.cache
def own_models() -> ModelCache:
    """An assistant's cache. It hears of no changes, so it is asked through `load` alone."""
    settings, database, storage = resources()
    return ModelCache(database, storage, settings.model_cache_bytes)
