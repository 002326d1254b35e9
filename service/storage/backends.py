"""Stored files, in a folder or in S3. Keys are made from ids, never from users' text."""

import os
import shutil
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import fsspec
from fsspec.implementations.local import LocalFileSystem

from service.errors import StartupError
from service.settings import Settings

# A cached copy that was used this recently may be about to be opened, so it is not evicted.
MIN_EVICTION_AGE_SECONDS = 60


def open_storage(settings: Settings) -> "Storage":
    """The configured storage, or a folder inside the data folder."""
    url = settings.storage_url.get_secret_value() if settings.storage_url else None
    try:
        files, root = fsspec.url_to_fs(url or str(settings.data_dir / "files"))
    except (ImportError, ValueError):
        raise StartupError(
            "invalid_setting",
            "GRADFIT_STORAGE_URL must be a folder or s3://bucket/prefix, and S3 needs gradfit's "
            "s3 extra.",
        ) from None
    if isinstance(files, LocalFileSystem):
        return FolderStorage(files, root)
    return RemoteStorage(files, root, settings.data_dir / "cache", settings.storage_cache_bytes)


def flush_to_disk(path: Path) -> None:
    """Wait until a file or a folder's entries are on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class Storage(ABC):
    """A store of files by key, such as `models/ID/weights`."""

    def __init__(self, files: fsspec.AbstractFileSystem, root: str) -> None:
        self._files = files
        self._root = root.rstrip("/")

    def _path(self, key: str) -> str:
        return f"{self._root}/{key}"

    @abstractmethod
    def move_in(self, sources: Mapping[str, Path]) -> None:
        """Store local files durably, each under its key, and remove the originals."""

    @abstractmethod
    def local_path(self, key: str) -> Path:
        """The file on this machine's disk, where it can be memory-mapped."""

    def write(self, contents: Mapping[str, bytes]) -> None:
        """Store contents durably, each under its key."""
        with tempfile.TemporaryDirectory() as folder:
            drafts = {key: Path(folder, str(number)) for number, key in enumerate(contents)}
            for key, draft in drafts.items():
                draft.write_bytes(contents[key])
            self.move_in(drafts)

    def read(self, key: str) -> bytes:
        content: bytes = self._files.cat_file(self._path(key))
        return content

    def remove(self, key: str) -> None:
        """Remove a file, or everything under a prefix."""
        self._files.invalidate_cache()
        with suppress(FileNotFoundError):
            self._files.rm(self._path(key), recursive=True)

    def check(self) -> None:
        """Raise unless a file can be stored."""
        self._files.makedirs(self._root, exist_ok=True)
        self._files.pipe_file(self._path(".ready"), b"ready")


class FolderStorage(Storage):
    """Storage in a local or shared folder."""

    def move_in(self, sources: Mapping[str, Path]) -> None:
        changed: list[Path] = []
        for key, source in sources.items():
            destination = self.local_path(key)
            destination.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(source, destination)
            folders = destination.parents[: key.count("/")]
            changed += [destination, *folders]
        # The row that points here is committed next, so the files must survive a power cut first.
        for path in dict.fromkeys(changed):
            flush_to_disk(path)

    def local_path(self, key: str) -> Path:
        return Path(self._path(key))


class RemoteStorage(Storage):
    """Storage in an object store such as S3, with a cache of local copies."""

    def __init__(
        self, files: fsspec.AbstractFileSystem, root: str, cache: Path, max_cache_bytes: int
    ) -> None:
        super().__init__(files, root)
        self._cache = cache
        self._max_cache_bytes = max_cache_bytes
        cache.mkdir(parents=True, exist_ok=True)

    def move_in(self, sources: Mapping[str, Path]) -> None:
        for key, source in sources.items():
            self._files.put_file(str(source), self._path(key))
            source.unlink()

    def local_path(self, key: str) -> Path:
        copy = self._cache / _cache_name(key)
        try:
            os.utime(copy)  # Mark it as recently used.
        except FileNotFoundError:
            self._evict()
            with tempfile.TemporaryDirectory() as folder:
                self._files.get_file(self._path(key), f"{folder}/download")
                Path(folder, "download").replace(copy)
        return copy

    def remove(self, key: str) -> None:
        super().remove(key)
        for copy in self._cache.glob(f"{_cache_name(key)}*"):
            copy.unlink(missing_ok=True)

    def check(self) -> None:
        self._files.pipe_file(self._path(".ready"), b"ready")

    def _evict(self) -> None:
        """Remove the least recently used copies that do not fit in the cache."""
        with suppress(FileNotFoundError):  # Another process is doing the same.
            copies = {path: path.stat() for path in self._cache.iterdir()}
            newest_first = sorted(copies, key=lambda path: copies[path].st_mtime, reverse=True)
            used = 0
            for path in newest_first:
                used += copies[path].st_size
                age = time.time() - copies[path].st_mtime
                if used > self._max_cache_bytes and age > MIN_EVICTION_AGE_SECONDS:
                    path.unlink()


def _cache_name(key: str) -> str:
    return key.replace("/", "-")
