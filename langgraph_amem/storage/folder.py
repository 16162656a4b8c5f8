"""A store's folder: its lock, its marker file, which shard is current, and its disk."""

import json
import os
import re
import shutil
import socket
import sys
import zlib
from pathlib import Path

import filelock
import msgspec

from ..model.errors import NoRoomError, StoreFormatError, StoreLockedError
from ..model.record import FORMAT
from .backend import Profile, check_format

MARKER = "amem.json"
_MARKER_DRAFT = "amem.json.new"
_LOCK = "amem.lock"
_HOLDER = "amem.holder"
_HARMLESS = {_MARKER_DRAFT, _LOCK, _HOLDER, "lost+found", ".DS_Store", ".gitkeep", ".gitignore"}
# Qdrant writes through memory maps, where a full disk kills the process instead of raising.
RESERVE_BYTES = 128 * 2**20
ERASING_RESERVE_BYTES = 64 * 2**20  # This also covers the replay of the log after a kill.
FLUSH_RESERVE_BYTES = 16 * 2**20
# Qdrant writes through memory maps. Only Linux promises that `fsync` covers those pages.
COVERS_MEMORY_MAPS = sys.platform == "linux"
_CHECKED_BYTES = 4096
_PASSING = re.compile(r"^wal/|journal")  # Qdrant removes these files by itself.
_PREALLOCATED = re.compile(r"/(?:page|chunk)_\d+\.\w+$")


class _Versioned(msgspec.Struct, frozen=True):
    format: int


class Marker(_Versioned, frozen=True):
    embedder: Profile
    generation: int  # This is 0 until the first shard is complete.
    required: tuple[str, ...] = ()  # The shard never removes these files.
    sizes: dict[str, int] = {}  # These files never shrink.
    seal: dict[str, tuple[int, int]] = {}  # A clean close records sizes and checksums.
    deleted: int = 0  # The points whose space the shard still takes up.


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = filelock.FileLock(path / _LOCK, thread_local=False)
        self._listed_pages = self._listed_deleted = 0
        self.deleted = 0
        self.format = FORMAT  # An older store keeps its own until something is written.

    def shard(self, generation: int) -> Path:
        return self.path / f"shard-{generation}"

    def log(self, generation: int) -> Path:
        return self.shard(generation) / "wal"

    def read_marker(self) -> Marker | None:
        """The marker, or None if the folder is free for a new store."""
        if self.path.exists() and not self.path.is_dir():
            raise StoreFormatError(f"{self.path} is a file. Give the store a folder.")
        names = set(os.listdir(self.path)) if self.path.exists() else set()
        if MARKER not in names:
            if names <= _HARMLESS:
                return None
            raise StoreFormatError(
                f"{self.path} is not a memory store: it holds other files and no {MARKER}. "
                "Choose a new or empty folder."
            )
        content = (self.path / MARKER).read_bytes()
        try:
            check_format(msgspec.json.decode(content, type=_Versioned).format, self.path)
            return msgspec.json.decode(content, type=Marker)
        except ValueError as error:
            raise self.damaged(f"{MARKER} cannot be read: {error}") from error

    def write_marker(self, profile: Profile, generation: int, *, sealed: bool = False) -> None:
        files = self._files(generation) if generation else {}
        marker = Marker(
            self.format,
            profile,
            generation,
            required=tuple(name for name in files if not _PASSING.search(name)),
            sizes={n: f.stat().st_size for n, f in files.items() if _PREALLOCATED.search(n)},
            seal={name: _fingerprint(file) for name, file in files.items()} if sealed else {},
            deleted=self.deleted,
        )
        self._save(marker)
        self._listed_pages, self._listed_deleted = len(marker.sizes), marker.deleted

    def is_marker_behind(self, generation: int) -> bool:
        return self.deleted != self._listed_deleted or self.has_new_pages(generation)

    def has_spent_log(self, generation: int) -> bool:
        """Whether a flush would shorten the log, of whose full files Qdrant keeps the last."""
        return sum(name.startswith("closed-") for name in os.listdir(self.log(generation))) > 1

    def has_new_pages(self, generation: int) -> bool:
        """Whether the shard has grown by a file that `check` would not miss."""
        walk = os.walk(self.shard(generation))  # This runs each second, and `_files` is far slower.
        pages = sum(bool(_PREALLOCATED.search(f"/{name}")) for *_, names in walk for name in names)
        return pages != self._listed_pages

    def unseal(self, marker: Marker) -> None:
        """Drop the seal but keep the lists, as after a kill some files may be temporary."""
        self._listed_pages = len(marker.sizes)
        self.deleted = self._listed_deleted = marker.deleted
        if marker.seal:
            self._save(msgspec.structs.replace(marker, seal={}))

    def upgrade(self) -> None:
        """Mark the store with today's format before a write, so that older releases refuse it."""
        if self.format < FORMAT and (marker := self.read_marker()):
            self._save(msgspec.structs.replace(marker, format=FORMAT))
            self.format = FORMAT

    def _save(self, marker: Marker) -> None:
        with (self.path / _MARKER_DRAFT).open("wb") as draft:
            draft.write(msgspec.json.encode(marker))
            draft.flush()
            os.fsync(draft.fileno())
        (self.path / _MARKER_DRAFT).replace(self.path / MARKER)
        if os.name == "posix":  # The rename must be on disk before an old shard is removed.
            sync_file(self.path)

    def check(self, marker: Marker) -> None:
        """Look for damage first: Qdrant may open a broken shard as an empty one, and write."""
        files = self._files(marker.generation)
        for name in (*marker.required, *marker.sizes, *marker.seal):
            if name not in files:
                raise self.damaged(f"{name} is missing")
        if not any(name.startswith("wal/open-") for name in files):
            raise self.damaged("the write-ahead log is missing")
        for name, size in marker.sizes.items():
            if files[name].stat().st_size < size:
                raise self.damaged(f"{name} is cut short")
        for name, fingerprint in marker.seal.items():
            if _fingerprint(files[name]) != fingerprint:
                raise self.damaged(f"{name} changed after the store was closed")
        for name in marker.required:
            if name.endswith(".json"):
                try:
                    json.loads(files[name].read_bytes())
                except ValueError as error:
                    raise self.damaged(f"{name} is not JSON") from error

    def damaged(self, cause: str) -> StoreFormatError:
        return StoreFormatError(
            f"The store in {self.path} is damaged ({cause}). Restore it from a backup or an export."
        )

    def lock(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True, mode=0o700)
        try:
            self._lock.acquire(blocking=False)
        except filelock.Timeout:
            raise self.locked() from None

    def locked(self) -> StoreLockedError:
        try:
            who = (self.path / _HOLDER).read_text()
        except FileNotFoundError:
            who = ""
        return StoreLockedError(
            f"{self.path} is open in {who or 'another process'}. A folder serves one process at "
            "a time: stop that one, or run a Qdrant server and pass url= to share a store."
        )

    def name_holder(self) -> None:
        (self.path / _HOLDER).write_text(f"process {os.getpid()} on {socket.gethostname()}")

    def unlock(self) -> None:
        self._lock.release()

    def forget_holder(self) -> None:
        (self.path / _HOLDER).unlink(missing_ok=True)

    def remove_shards_but(self, generation: int) -> None:
        for shard in self.path.glob("shard-*"):
            if shard != self.shard(generation):
                shutil.rmtree(shard)

    def need_space(self, extra_bytes: int = 0, *, reserve: int = RESERVE_BYTES) -> None:
        free, needed = shutil.disk_usage(self.path).free, reserve + extra_bytes
        if free < needed:
            raise NoRoomError(
                f"The disk that holds {self.path} is nearly full: {free // 2**20} MB free, and "
                f"{needed // 2**20} MB needed. Free some space and try again; nothing was lost."
            )

    def used_bytes(self, generation: int) -> int:
        """What the shard takes up on the disk. Windows has no sparse files, and no `st_blocks`."""
        stats = (file.stat() for file in self._files(generation).values())
        return sum(512 * getattr(stat, "st_blocks", stat.st_size // 512) for stat in stats)

    def _files(self, generation: int) -> dict[str, Path]:
        shard = self.shard(generation)
        return {f.relative_to(shard).as_posix(): f for f in shard.rglob("*") if f.is_file()}


def _fingerprint(file: Path) -> tuple[int, int]:
    with file.open("rb") as content:
        return file.stat().st_size, zlib.crc32(content.read(_CHECKED_BYTES))


def write_out(folder: Path) -> None:
    """Sync every file under a folder, and its list of names. Python waits without the GIL."""
    if not COVERS_MEMORY_MAPS:
        return
    files = [Path(parent, name) for parent, _, names in os.walk(folder) for name in names]
    renamed = False
    for file in (*files, folder):
        try:
            sync_file(file)
        except FileNotFoundError:
            renamed = True
    if renamed and folder.exists():  # The log renames a file when it is full.
        write_out(folder)


def sync_file(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
