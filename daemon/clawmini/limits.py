"""Every stated limit. Input past one is refused."""

from clawmini.errors import ClawminiError

BODY_BYTES = 64 * 2**20
IMPORTED_BYTES = 4 * BODY_BYTES  # of a line or a conversation; an export has a message twice, and escaped
JSON_DEPTH = 200
MESSAGES = 100_000
SETTINGS_BYTES = 2**20
UNPACKING_RATIO = 200  # of an archive that unpacks to more than BODY_BYTES


def too_large(what: str, status: int = 413) -> ClawminiError:
    return ClawminiError(f"{what} is larger than the limit of {BODY_BYTES // 2**20} MiB", status)


def check_unpacked(size: int, packed: int) -> None:
    if size > max(BODY_BYTES, packed * UNPACKING_RATIO):
        raise ClawminiError(f"the archive unpacks to more than the limit of {UNPACKING_RATIO} times its size")
