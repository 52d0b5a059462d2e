"""Describes one start of a client, and looks settings up in its layers of configuration."""

import os
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from glob import escape, glob
from typing import Any, NamedTuple

from clawmini.connect import files
from clawmini.errors import ClawminiError
from clawmini.workspace import read_file, write_file

ENVIRONMENT = "the environment"
COMMAND_LINE = "the command line"


class Setting(NamedTuple):
    """A value, and where it is set or would be."""

    value: str
    source: str = ""  # a file's path, or words such as ENVIRONMENT
    keys: tuple[str | int, ...] = ()
    is_default: bool = False

    @property
    def is_managed(self) -> bool:
        return self.source.startswith(("/etc/", "/Library/"))

    def __str__(self) -> str:
        return f"{'.'.join(map(str, self.keys))} in {self.source}"


class Layer(NamedTuple):
    """One source of configuration, or a section of one."""

    source: str
    values: Any
    keys: tuple[str | int, ...] = ()

    def at(self, *keys: str | int) -> "Layer":
        return Layer(self.source, files.dig(self.values, keys), (*self.keys, *keys))

    def children(self) -> list["Layer"]:
        """Returns the members of an object, or the items of a list."""
        if isinstance(self.values, list):
            return [self.at(index) for index in range(len(self.values))]
        return [self.at(key) for key in self.values] if isinstance(self.values, dict) else []


def find(layers: Sequence[Layer], *keys: str | int) -> Setting | None:
    """Returns a setting from the last layer that has it, or None if it is unset or empty there."""
    for layer in reversed(layers):
        found = layer.at(*keys)
        if found.values is not None:
            return Setting(str(found.values), found.source, found.keys) if found.values else None
    return None


def read_text(path: str) -> str | None:
    try:
        content = read_file(path)
        return None if content is None else content.decode()
    except (IsADirectoryError, NotADirectoryError):  # a virtual environment is often named .env
        return None
    except UnicodeDecodeError:
        raise ClawminiError(f"cannot read {path}: it is not in UTF-8") from None


def upwards(folder: str, stop: str | None = None) -> Iterator[str]:
    """Yields a folder and each one above it, up to `stop`."""
    yield folder
    while folder not in (stop, os.path.dirname(folder)):
        yield (folder := os.path.dirname(folder))


def git_root(folder: str) -> str | None:
    return next((above for above in upwards(folder) if os.path.exists(f"{above}/.git")), None)


def check_git_ignores(path: str, pattern: str = "it") -> None:
    """Refuses to put the gateway's token in a file that git tracks or would add."""
    real = os.path.realpath(path)
    root = git_root(os.path.dirname(real))
    is_exposed = root and not _git_succeeds(root, "check-ignore", real)
    # Dotfiles are often kept in a bare repository whose work tree is the home folder.
    home = os.path.realpath(os.path.expanduser("~"))
    for head in glob(f"{escape(home)}/.*/HEAD") + glob(f"{escape(home)}/.local/share/yadm/repo.git/HEAD"):
        bare = f"--git-dir={os.path.dirname(head)}"
        is_exposed = is_exposed or _git_succeeds(
            home, bare, "--work-tree=.", "ls-files", "--error-unmatch", real
        )
    if is_exposed:
        raise ClawminiError(
            f"{real} is in a git repository, and would hold the gateway's secret token; "
            f"have git ignore {pattern} first"
        )


def _git_succeeds(folder: str, *words: str) -> bool:
    return subprocess.run(["git", *words], cwd=folder, capture_output=True, check=False).returncode == 0


class Launch:
    """A client's arguments, environment and folder. `run` changes them before it starts the client."""

    def __init__(self, arguments: Iterable[str], folder: str, *, to_connect: bool = False) -> None:
        self.arguments, self.folder, self.to_connect = list(arguments), folder, to_connect
        self.environment = dict(os.environ)
        self.home = os.path.expanduser("~")
        self.drafts: dict[str, str | None] = {}  # by path: text to read in place of the file's
        self.cleanup = ExitStack()

    @property
    def shell(self) -> Layer:
        return Layer(ENVIRONMENT, self.environment)

    def path(self, path: str) -> str:
        return os.path.abspath(os.path.join(self.folder, os.path.expanduser(path)))

    def folder_from(self, variable: str, default: str) -> str:
        """Returns the absolute path that a variable names, or else the default."""
        return self.path(self.environment.get(variable) or default)

    def text(self, path: str) -> str | None:
        return self.drafts[path] if path in self.drafts else read_text(path)

    def read(self, path: str, suffix: str = "") -> Layer:
        """Reads a file, which is empty if it is missing. `suffix` gives its format if its name does not."""
        return Layer(path, files.parse(path + suffix, self.text(path) or ""))

    def options(self, *names: str) -> list[str]:
        """Returns each value that the command line gives an option."""
        return [value for _, value in self._options(names)]

    def option(self, *names: str) -> str | None:
        return next(reversed(self.options(*names)), None)

    def set_option(self, value: str, *names: str) -> None:
        """Puts an option first on the command line, in place of any with these names."""
        for where, _ in reversed(list(self._options(names))):
            del self.arguments[where]
        self.arguments[:0] = [names[0], value]

    def _options(self, names: Sequence[str]) -> Iterator[tuple[slice, str]]:
        words = self.arguments[: self.arguments.index("--")] if "--" in self.arguments else self.arguments
        for at, word in enumerate(words):
            name, equals, value = word.partition("=")
            if name in names and equals:
                yield slice(at, at + 1), value
            elif name in names and at + 1 < len(words):
                yield slice(at, at + 2), words[at + 1]
            elif word[:2] in names and word[2:]:
                yield slice(at, at + 1), word[2:]

    def temporary_file(self, suffix: str, text: str, folder: str | None = None) -> str:
        """Writes a private file for the run. The token goes there, as other users can read arguments."""
        if folder is None:
            import tempfile

            folder = self.cleanup.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
            write_file(os.path.join(folder, ".gitignore"), b"*\n")  # TMPDIR can be inside a repository
        path = os.path.join(folder, f"clawmini-{os.getpid()}{suffix}")
        check_git_ignores(path, f"clawmini-*{suffix}")
        os.makedirs(folder, exist_ok=True)
        write_file(path, text.encode())
        self.cleanup.callback(os.unlink, path)
        return path
