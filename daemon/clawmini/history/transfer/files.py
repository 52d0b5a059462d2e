"""Finds and opens the files to import. Nothing is unpacked to disk, and other tools' files are only read."""

import codecs
import io
import json
import os
import re
import sys
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import IO, TYPE_CHECKING, Any, NamedTuple

from xxhash import xxh3_64_digest

from clawmini import __version__, limits
from clawmini.errors import ClawminiError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd
if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

HEAD_BYTES = 2**18  # in which a format's signature is looked for
_JSON = (".json", ".jsonl")
_ARCHIVE = re.compile(rb"PK\x03\x04|.{257}ustar(\x0000|  \x00)", re.DOTALL)
_DAMAGE = (zipfile.BadZipFile, NotImplementedError, zlib.error, zstd.ZstdError, EOFError)
LIVE_SECONDS = 24 * 3600  # a turn can wait overnight for a permission


class Source(NamedTuple):
    """A file, or a member of a zip."""

    name: str
    size: int  # on disk; 0 if it has none of its own
    open: Callable[[], IO[Any]]
    version: bytes | None = None  # changes when the file does
    is_live: bool = False  # a program may still be writing it


def of_clients() -> dict[str, list[str]]:
    """Returns the folders in which each client keeps its transcripts."""
    claude = os.environ.get("CLAUDE_CONFIG_DIR") or os.path.expanduser("~/.claude")
    codex = os.environ.get("CODEX_HOME") or os.path.expanduser("~/.codex")
    return {
        "claude": [os.path.join(claude, "projects")],
        "codex": [os.path.join(codex, "sessions"), os.path.join(codex, "archived_sessions")],
    }


def transcripts_in(folders: list[str]) -> list[str]:
    return paths_in([folder for folder in folders if os.path.isdir(folder)], (".jsonl", ".jsonl.zst"))


def paths_in(folders: list[str], endings: tuple[str, ...] = (*_JSON, ".jsonl.zst", ".zip")) -> list[str]:
    """Lists files by name, which puts a Codex session before its forks. Unreadable folders count too."""
    paths: list[str] = []
    for top in folders:
        for folder, _, names in os.walk(top, onerror=lambda error: paths.append(error.filename)):
            found = (os.path.join(folder, name) for name in names if name.lower().endswith(endings))
            paths.extend(filter(os.path.isfile, found))
    return sorted(paths, key=lambda path: (os.path.basename(path), path))


def sources(path: str) -> Iterator[Source]:
    """Yields a file, or each JSON file of a zip."""
    if path == "-":
        yield Source(path, 0, partial(open, 0, "rb", closefd=False))
        return
    stat = os.stat(path)

    def version(member: str) -> bytes | None:
        facts = (__version__, os.path.abspath(path), member, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
        return xxh3_64_digest(ascii(facts).encode()) if os.path.isfile(path) else None

    if not (os.path.isfile(path) and _starts_with(path, b"PK")):
        is_live = time.time() - stat.st_mtime < LIVE_SECONDS
        yield Source(path, stat.st_size, partial(open, path, "rb"), version(""), is_live)
        return
    with _explained(ValueError), zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if member.filename.lower().endswith(_JSON)]
        limits.check_unpacked(sum(member.file_size for member in members), stat.st_size)
        for member in sorted(members, key=lambda member: os.path.basename(member.filename)):
            name = member.filename
            yield Source(f"{path}/{name}", 0, partial(_open_member, archive, member), version(name))


def _starts_with(path: str, magic: bytes) -> bool:
    with open(path, "rb", buffering=0) as file:
        return file.read(len(magic)) == magic


def _open_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> IO[bytes]:
    # zipfile unpacks the other methods with no limit on one step.
    if member.flag_bits & 1 or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ClawminiError("the zip is encrypted or of an unusual kind; unpack it, and import the folder")
    with _explained(ValueError, OSError):  # from a seek to where the damaged zip points
        return archive.open(member)


@contextmanager
def _explained(*also: type[Exception]) -> Iterator[None]:
    try:
        yield
    except _DAMAGE + also:
        raise ClawminiError("the archive is damaged, or was cut short") from None


@contextmanager
def opened(source: Source, progress: Callable[[int], None]) -> Iterator[io.BufferedReader]:
    """Opens a source as UTF-8. `progress` is told how many bytes have been read."""
    with ExitStack() as stack:
        stack.enter_context(_explained())
        file = stack.enter_context(source.open())
        if is_packed := source.name.endswith(".zst"):
            file = stack.enter_context(zstd.ZstdFile(file))  # type: ignore[arg-type]

        def on_read(total: int) -> None:
            if is_packed:
                limits.check_unpacked(total, source.size)
            progress(total)

        # What is added from here on may reach the gateway after the import has looked for it there.
        most = source.size if source.size and source.version and not is_packed else sys.maxsize
        text: io.BufferedReader = io.BufferedReader(_Utf8(file, most, on_read), HEAD_BYTES)
        if _ARCHIVE.match(text.peek(HEAD_BYTES)):  # its files would be read as one, less each first line
            raise ClawminiError("this is a tar file, or a zip in a pipe; unpack it, and import the folder")
        yield text


class _Utf8(io.RawIOBase):
    """Gives JSON in UTF-8 with no byte order mark, however it was saved."""

    def __init__(self, file: IO[bytes], most: int, on_read: Callable[[int], None]) -> None:
        self._file, self._most, self._on_read, self._total = file, most, on_read, 0
        self._rest, self._decoder = self._read().removeprefix(codecs.BOM_UTF8), None
        if (encoding := json.detect_encoding(self._rest)) != "utf-8":
            self._decoder = codecs.getincrementaldecoder(encoding)("replace")
            self._rest = self._decoder.decode(self._rest).encode()

    def _read(self) -> bytes:
        data = self._file.read(min(HEAD_BYTES, self._most - self._total))
        self._total += len(data)
        self._on_read(self._total)
        return data

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        if not self._rest:
            data = self._read()
            self._rest = self._decoder.decode(data, final=not data).encode() if self._decoder else data
        view = memoryview(buffer)
        data, self._rest = self._rest[: len(view)], self._rest[len(view) :]
        view[: len(data)] = data
        return len(data)
