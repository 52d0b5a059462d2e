"""Where the package's own files are."""

import os
import zlib

from clawmini import __version__

PACKAGE = os.path.dirname(__file__)


def data_folder(name: str) -> str:
    """Finds `schema` or `migrations`: inside the package when installed, at the root of a checkout."""
    inside = os.path.join(PACKAGE, name)
    return inside if os.path.isdir(inside) else os.path.join(PACKAGE, "..", "..", name)


def migration_files() -> list[str]:
    folder = data_folder("migrations")
    return [
        os.path.join(folder, name) for name in sorted(os.listdir(folder)) if name.endswith((".sql", ".py"))
    ]


def build() -> str:
    """Names this code. An install from git changes it without changing the version number."""
    checksum = 0
    for folder, subfolders, files in os.walk(PACKAGE):
        subfolders[:] = sorted(set(subfolders) - {"__pycache__"})
        for name in sorted(name for name in files if name.endswith(".py")):
            with open(os.path.join(folder, name), "rb", buffering=0) as file:
                checksum = zlib.crc32(file.read(), checksum)
    return f"{__version__}+{checksum:08x}"
