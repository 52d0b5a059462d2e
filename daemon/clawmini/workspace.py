"""A `.clawmini` folder: how it is found, what is in it, and whether it can be trusted.

Every command imports this, so it keeps to `os`: importing pathlib costs a tenth of a whole command.
"""

import os
import stat

from clawmini.errors import ClawminiError
from clawmini.resources import data_folder

FOLDER = ".clawmini"
GITIGNORE = "/data/\n/.env\n"  # only ours, since the TypeScript clawmini keeps a user's files here
STARTER = """\
{
  "$schema": "data/settings.schema.json",
  "timestampPrefix": true,
  "model": "echo",
  "systemPrompt": "You are a helpful assistant."
}
"""


def read_file(path: str, limit: int = -1) -> bytes | None:
    try:
        with open(path, "rb") as file:
            return file.read(limit)
    except FileNotFoundError:
        return None


def write_file(path: str, content: bytes, *, replace: bool = True) -> None:
    """Writes a private file so that readers, and a crash, see all of it or none."""
    draft = f"{path}.{os.getpid()}.tmp"
    try:
        with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        (os.replace if replace else os.link)(draft, path)
    except FileExistsError:
        pass
    finally:
        if os.path.lexists(draft):
            os.unlink(draft)


class Workspace:
    def __init__(self, folder: str) -> None:
        self.folder = os.path.abspath(folder)
        self.settings = os.path.join(self.folder, "settings.json")
        self.keys = os.path.join(self.folder, ".env")
        self.data = os.path.join(self.folder, "data")
        self.database = self.data_file("history.db")
        self.log = self.data_file("daemon.log")
        self.daemon_tz = self.data_file("tz")  # the TZ variable that the daemon was last started with

    @classmethod
    def named(cls, folder: str | None) -> "Workspace | None":
        folder = folder or os.environ.get("CLAWMINI_DIR")
        if not folder:
            return None
        workspace = cls(os.path.expanduser(folder))
        inside = set(os.listdir(workspace.folder)) if os.path.isdir(workspace.folder) else set()
        looks_right = "settings.json" in inside or os.path.basename(workspace.folder) == FOLDER
        if not looks_right and inside - {"data", ".env", ".gitignore"}:
            meant = os.path.join(workspace.folder, FOLDER)
            raise ClawminiError(
                f"{workspace.folder} is not a workspace; name the folder itself, as in {meant}"
            )
        return workspace

    @classmethod
    def nearest(cls) -> "Workspace":
        """The first workspace from the current folder upwards, else the home one, which may not exist."""
        here = os.getcwd()
        while not os.path.isdir(os.path.join(here, FOLDER)):
            if here == os.path.dirname(here):
                return cls(os.path.join(os.path.expanduser("~"), FOLDER))
            here = os.path.dirname(here)
        return cls(os.path.join(here, FOLDER))

    def data_file(self, name: str) -> str:
        return os.path.join(self.data, name)

    def create(self) -> None:
        """Makes whatever is missing, and overwrites nothing."""
        os.makedirs(self.folder, exist_ok=True)
        self.prepare()
        write_file(self.settings, STARTER.encode(), replace=False)
        self.copy_schema()
        self.trust()

    def copy_schema(self) -> None:
        """Where the `$schema` of settings.json points, for completion in editors."""
        name = "settings.schema.json"
        schema = read_file(os.path.join(data_folder("schema"), name))
        if schema and schema != read_file(self.data_file(name)):
            write_file(self.data_file(name), schema)

    def prepare(self) -> None:
        """Makes `data/`, and refuses one that somebody else could have written or could read."""
        if not os.path.lexists(self.data):
            os.makedirs(self.data, 0o700, exist_ok=True)
            write_file(os.path.join(self.folder, ".gitignore"), GITIGNORE.encode(), replace=False)
            write_file(self.data_file(".gitignore"), b"*\n")  # in case the other was there already
        found = os.lstat(self.data)
        if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
            raise ClawminiError(
                f"{self.data} is not a private folder of yours: "
                "delete it if it came from someone else, or else `chmod 700` it"
            )

    def token(self) -> str:
        path = self.data_file("token")
        if not os.path.exists(path):
            write_file(path, os.urandom(16).hex().encode(), replace=False)
        token = (read_file(path) or b"").decode("ascii", "replace").strip()
        if len(token) < 32 or not token.isalnum():
            raise ClawminiError(f"{path} is damaged: delete it to get a new token")
        return token

    def trust(self) -> None:
        if not self.trusted():
            write_file(self.data_file("trusted"), self._identity())

    def trusted(self) -> bool:
        return read_file(self.data_file("trusted")) == self._identity()

    def _identity(self) -> bytes:
        # A marker can arrive with a cloned repository, but cannot know which inode its folder gets.
        return b"%d" % os.stat(self.data).st_ino
