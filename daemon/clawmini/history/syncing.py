"""One thread syncs a file for everyone who has asked since its last sync."""

import asyncio
import errno
import fcntl
import os
import sys
import threading
from queue import SimpleQueue

from clawmini.errors import ClawminiError


def _sync_file(descriptor: int) -> None:
    if sys.platform != "darwin":
        os.fdatasync(descriptor)
        return
    try:
        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)  # there, fsync stops at the drive's cache
    except OSError as error:
        if error.errno not in (errno.ENOTSUP, errno.EINVAL):  # as on a network drive
            raise
        os.fsync(descriptor)


class Syncer:
    def __init__(self, path: str) -> None:
        self._path = path
        self._file = os.open(path, os.O_RDWR)
        folder = os.open(os.path.dirname(path), os.O_RDONLY)
        os.fsync(folder)  # a synced file is no use if its name is lost
        os.close(folder)
        self._waiting: SimpleQueue[asyncio.Future[None] | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="sync", daemon=True)
        self._thread.start()

    def sync(self) -> asyncio.Future[None]:
        synced = asyncio.get_running_loop().create_future()
        self._waiting.put(synced)
        return synced

    def file_is_deleted(self) -> bool:
        return os.fstat(self._file).st_nlink == 0

    def close(self) -> None:
        self._waiting.put(None)
        self._thread.join()
        os.close(self._file)

    def _run(self) -> None:
        while True:
            batch = [self._waiting.get()]
            while not self._waiting.empty():
                batch.append(self._waiting.get())
            failure = None
            try:
                _sync_file(self._file)
            except OSError as error:
                failure = f"cannot sync {self._path}: {error.strerror}"
            if waiting := list(filter(None, batch)):
                waiting[0].get_loop().call_soon_threadsafe(_wake, waiting, failure)
            if len(waiting) < len(batch):
                return


def _wake(waiting: list[asyncio.Future[None]], failure: str | None) -> None:
    for future in waiting:
        if future.done():
            continue
        if failure:
            future.set_exception(ClawminiError(failure, 503))
        else:
            future.set_result(None)
