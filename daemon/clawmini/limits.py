"""Every stated limit. Input past one is refused."""

from clawmini.errors import ClawminiError

BODY_BYTES = 64 * 2**20
JSON_DEPTH = 200
MESSAGES = 100_000
SETTINGS_BYTES = 2**20


def too_large(what: str, status: int = 413) -> ClawminiError:
    return ClawminiError(f"{what} is larger than the limit of {BODY_BYTES // 2**20} MiB", status)
