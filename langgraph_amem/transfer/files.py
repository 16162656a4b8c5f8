"""The one place that opens, unpacks and decodes files."""

import codecs
import functools
import gzip
import hashlib
import io
import itertools
import json
import re
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Any

STDIN = "-"
_BYTE_ORDER_MARKS = (  # UTF-32 comes first, because its mark begins with that of UTF-16.
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
)
_SQLITE = b"SQLite format 3\0"
_UNDECODED = re.compile("[\udc80-\udcff]")
_NOT_SPACE = re.compile(r"\S")
_DAMAGE = (EOFError, gzip.BadGzipFile, zipfile.BadZipFile, zlib.error)
_JSON = json.JSONDecoder(strict=False)  # This allows a raw tab in a string.
# Histories shrink about tenfold when they are packed. A file made to fill a disk shrinks far more.
_MAX_UNPACKING_RATIO = 200
_FREELY_UNPACKED_BYTES = 256_000_000
_MAX_ZIP_DEPTH = 3


class InputError(ValueError):
    """Input that cannot be imported, with its place."""

    def __init__(self, place: str, cause: object) -> None:
        super().__init__(f"{place}: {cause}")


class NotTextError(InputError):
    """A file that is binary, or in an encoding that is not read."""


@contextmanager
def blamed_on(place: str) -> Iterator[None]:
    """Add the place to what a check raises."""
    try:
        yield
    except InputError:
        raise
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        raise InputError(place, error) from error


class _Source:
    """What the files of one source share: their open zips, and one limit on what they unpack to."""

    def __init__(self, stack: ExitStack, size: int) -> None:
        self.stack = stack
        self._limit = max(_FREELY_UNPACKED_BYTES, _MAX_UNPACKING_RATIO * size)
        self._sizes: dict[object, int] = {}
        self._total = 0

    def count_unpacked(self, name: str, packing: str, size: int) -> None:
        """A file that is read again counts once."""
        growth = max(0, size - self._sizes.get((name, packing), 0))
        if self._total + growth > self._limit:
            cause = f"the source unpacks to more than the limit of {self._limit:,} bytes."
            raise InputError(name, f"{cause} If you trust it, unpack it and import the folder.")
        self._total += growth
        self._sizes[name, packing] = self._sizes.get((name, packing), 0) + growth


class _CountedGzip(gzip.GzipFile):
    """Unlike a zip, a gzip file does not say in advance how large it is."""

    def __init__(self, raw: IO[bytes], count: Callable[[int], None]) -> None:
        super().__init__(fileobj=raw, mode="rb")
        self._count = count

    def read1(self, size: int = -1) -> bytes:
        chunk = super().read1(size)
        self._count(self.tell())
        return chunk


@dataclass(frozen=True)
class Document:
    """A file, alone or in a folder or zip. It can be read more than once."""

    name: str
    inner_path: PurePosixPath
    open: Callable[[], IO[bytes]]
    source: _Source
    zips_around: int = 0

    def unzipped(self) -> list["Document"]:
        """The files in this one, which is a zip."""
        if self.zips_around >= _MAX_ZIP_DEPTH:
            cause = f"zips are nested more than {_MAX_ZIP_DEPTH} deep. Unpack the outer ones."
            raise InputError(self.name, cause)
        archive = self._archive()
        if any(member.flag_bits & 1 for member in archive.infolist()):
            raise InputError(self.name, "the zip has a password. Unpack it, and import the folder.")

        def opened(member: zipfile.ZipInfo) -> IO[bytes]:
            name = f"{self.name}/{member.filename}"
            # The zip module reads no more than the size that a member states.
            self.source.count_unpacked(name, "zip", member.file_size)
            try:
                return archive.open(member)
            except NotImplementedError as error:
                raise InputError(name, f"{error}. Unpack it, and import the folder.") from error

        files = (each for each in archive.infolist() if not each.is_dir())
        openers = {each.filename: functools.partial(opened, each) for each in files}
        return _members(self.name, openers, self.source, self.zips_around + 1)

    def _archive(self) -> zipfile.ZipFile:
        keep = self.source.stack.enter_context
        try:
            file = keep(self.open())
            if self.zips_around:  # Each seek inside a zip would unpack the member again.
                packed, file = file, keep(tempfile.TemporaryFile())  # noqa: SIM115
                shutil.copyfileobj(packed, file)
            return keep(zipfile.ZipFile(file))
        except _DAMAGE as error:
            raise InputError(self.name, f"the zip is damaged ({error}). Copy it again.") from error

    def place(self, line: int) -> str:
        return f"{self.name}, line {line}"

    def lines(self) -> Iterator[tuple[int, str]]:
        """Numbered lines, without their ends."""
        number = 0
        try:
            with self.open() as raw, self._decoded(raw) as text:
                for number, line in enumerate(text, 1):
                    if _UNDECODED.search(line):
                        cause = "this is not UTF-8 or UTF-16 text. Save the file as UTF-8."
                        raise NotTextError(self.place(number), cause)
                    # Files that were joined have a byte-order mark in the middle.
                    yield number, line.rstrip("\n").lstrip("\ufeff")
        except UnicodeError as error:
            cause = f"this is not UTF-8 or UTF-16 text, or it is cut off ({error})."
            raise NotTextError(self.place(number + 1), cause) from error
        except _DAMAGE as error:
            cause = f"the file is damaged or cut off ({error}). Copy it again."
            raise InputError(self.place(number + 1), cause) from error

    def head(self, count: int) -> list[str]:
        """The first lines that are not blank."""
        return list(itertools.islice(filter(None, (s.strip() for _, s in self.lines())), count))

    def text(self) -> str:
        return "\n".join(line for _, line in self.lines())

    def checksum(self) -> bytes:
        checksum = hashlib.blake2b()
        for _, line in self.lines():
            checksum.update(line.encode("utf-8", "surrogatepass"))
        return checksum.digest()

    def json_values(self) -> Iterator[tuple[str, Any]]:
        """Each top-level value with its place. JSON Lines are read one at a time."""
        if self._has_a_value_per_line():
            for number, line in self.lines():
                yield from self._values(line, number)
        else:
            yield from self._values(self.text(), 1)

    def json_items(self) -> Iterator[tuple[str, Any]]:
        """Like `json_values`, with each top-level list taken apart."""
        for place, value in self.json_values():
            if isinstance(value, list):
                yield from ((f"{place}, item {n}", item) for n, item in enumerate(value, 1))
            else:
                yield place, value

    def _decoded(self, raw: IO[bytes]) -> io.TextIOWrapper:
        stream: Any = raw
        if _start_of(raw).startswith(b"\x1f\x8b"):
            count = functools.partial(self.source.count_unpacked, self.name, "gzip")
            stream = _CountedGzip(raw, count)
        return io.TextIOWrapper(stream, _encoding(_start_of(stream)), errors="surrogateescape")

    def _has_a_value_per_line(self) -> bool:
        first, *later = self.head(3) or [""]
        # Two whole values on consecutive lines mean JSON Lines, even if the first line is broken.
        return _is_json(first) or (len(later) == 2 and all(map(_is_json, later)))

    def _values(self, text: str, first_line: int) -> Iterator[tuple[str, Any]]:
        line, start, end = first_line, 0, 0
        while found := _NOT_SPACE.search(text, end):
            line, start = line + text.count("\n", start, found.start()), found.start()
            try:
                value, end = _JSON.raw_decode(text, start)
            except json.JSONDecodeError as error:
                cause = f"invalid JSON at column {error.colno} ({error.msg}). Correct the line."
                raise InputError(self.place(first_line + error.lineno - 1), cause) from error
            except RecursionError as error:
                raise InputError(self.place(line), "the JSON is nested too deeply.") from error
            yield self.place(line), value


def _is_json(line: str) -> bool:
    try:
        _JSON.decode(line)
    except (ValueError, RecursionError):
        return False
    return True


def _start_of(stream: IO[bytes]) -> bytes:
    start = stream.read(4)
    stream.seek(0)
    return start


def _encoding(start: bytes) -> str:
    for marks, encoding in _BYTE_ORDER_MARKS:
        if start.startswith(marks):
            return encoding
    if b"\0" in start:  # This is UTF-16 without a mark.
        return "utf-16-le" if start.index(0) % 2 else "utf-16-be"
    return "utf-8"


@contextmanager
def open_documents(path: str) -> Iterator[list[Document]]:
    """The file at `path`, or the files in that folder or zip. "-" is standard input."""
    name = "standard input" if path == STDIN else path
    with ExitStack() as stack:
        file = _rereadable(path, stack)
        inside = [each for each in file.rglob("*") if each.is_file()] if file.is_dir() else [file]
        source = _Source(stack, sum(each.stat().st_size for each in inside))
        whole = Document(name, PurePosixPath(), _opener(file), source)
        if file.is_dir():
            openers = {each.relative_to(file).as_posix(): _opener(each) for each in inside}
            yield _members(name, openers, source, 0)
        elif zipfile.is_zipfile(file):
            yield whole.unzipped()
        elif _is_database(file):
            cause = "this is an SQLite database. Pass its checkpointer or store, as FILE.py:NAME."
            raise InputError(name, cause)
        else:
            yield [whole]


def _rereadable(path: str, stack: ExitStack) -> Path:
    file = Path(path).expanduser()
    if path != STDIN and not file.exists():
        raise FileNotFoundError(f"There is no file {path}. Check the path.")
    if path != STDIN and (file.is_file() or file.is_dir()):
        return file
    pipe = sys.stdin.buffer if path == STDIN else stack.enter_context(file.open("rb"))
    copy = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="amem-"))) / "input"
    with copy.open("wb") as target:
        shutil.copyfileobj(pipe, target)
    return copy


def _is_database(file: Path) -> bool:
    with file.open("rb") as content:
        return content.read(len(_SQLITE)) == _SQLITE


def _opener(file: Path) -> Callable[[], IO[bytes]]:
    return lambda: file.open("rb")


def _members(
    name: str, openers: Mapping[str, Callable[[], IO[bytes]]], source: _Source, zips_around: int
) -> list[Document]:
    def natural(inner: str) -> str:  # messages2.html comes before messages10.html
        return re.sub(r"\d+", lambda digits: digits[0].zfill(12), inner)

    return [
        Document(
            f"{name.rstrip('/')}/{inner}",
            PurePosixPath(inner.lower()),
            openers[inner],
            source,
            zips_around,
        )
        for inner in sorted(openers, key=natural)
        if not any(part.startswith((".", "__MACOSX")) for part in PurePosixPath(inner).parts)
    ]
