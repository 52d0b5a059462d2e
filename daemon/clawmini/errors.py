"""The one error that reaches a user: the CLI prints it as a line, the server as an HTTP reply."""


class ClawminiError(Exception):
    """Something that the user can fix. The message is one line, and names the cause."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


class Locked(ClawminiError):
    """Another program has kept the database locked."""


def suggest(word: str, known: list[str]) -> str:
    """A hint that names the nearest known word, to append to an error; empty if none is near."""
    import difflib

    by_lower = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word[:100].lower(), by_lower, n=1, cutoff=0.5)
    return f' (did you mean "{by_lower[nearest[0]]}"?)' if nearest else ""
