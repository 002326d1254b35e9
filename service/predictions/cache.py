"""Loaded models, so that a prediction touches neither the database nor the disk."""

import asyncio
import threading
import time
from dataclasses import dataclass
from weakref import WeakValueDictionary

from anyio import to_thread
from cachetools import LRUCache

from models import artifact
from models.predictor import Predictor
from service.database import Database
from service.predictions.json_input import JsonReader
from service.reading import Parsing
from service.registry import files
from service.registry.operations import find_model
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


class ModelCache:
    def __init__(self, database: Database, storage: Storage, room: int) -> None:
        self._database, self._storage, self._room = database, storage, room
        # One model larger than the whole cache is still kept, alone.
        self._models = LRUCache[str, ServedModel](room, lambda model: min(model.size, room))
        self._references: dict[str, tuple[str, float]] = {}
        self._lock = threading.Lock()
        self._turns = WeakValueDictionary[str, asyncio.Lock]()

    async def get(self, reference: str) -> ServedModel:
        """Of many requests that miss at once, one asks the database and the rest wait for it."""
        if model := self._peek(reference):
            return model
        async with self._turns.setdefault(reference, asyncio.Lock()):
            return self._peek(reference) or await to_thread.run_sync(self.load, reference)

    def _peek(self, reference: str) -> ServedModel | None:
        model_id, expires = self._references.get(reference, ("", 0.0))
        if time.monotonic() > expires:
            return None
        with self._lock:
            return self._models.get(model_id)

    def load(self, reference: str) -> ServedModel:
        # Noted in the table of this moment, so that an answer read before a change is dropped.
        references, expires = self._references, time.monotonic() + REFERENCE_SECONDS
        with self._database.begin() as session:
            model_id = find_model(session, reference).id
        with self._lock:
            model = self._models.get(model_id)
        model = model or self._read(model_id)
        if len(references) >= MAX_REFERENCES:
            references.clear()
        references[reference] = (model_id, expires)
        return model

    def forget_references(self) -> None:
        self._references = {}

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
