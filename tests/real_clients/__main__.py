"""Installs the real clients, and runs each through the gateway with no network but loopback.

python -m tests.real_clients [CLIENT...]      needs Linux, micromamba and unshare
"""

import os
import subprocess
import sys
from importlib.metadata import distributions

from tests.real_clients.session import CACHE

# The versions that docs/clients.md reports. To try another, change it here and delete the client's folder.
CONDA = {"node": "nodejs=24", "crush": "crush=0.46.1"}
NPM = {
    "claude": "@anthropic-ai/claude-code@2.1.358",
    "cline": "cline@3.0.76",
    "codex": "@openai/codex@0.177.4",
    "continue": "@continuedev/cli@1.5.47",
    "gemini": "@google/gemini-cli@0.72.0",
    "opencode": "opencode-ai@1.19.5",
    "pi": "@earendil-works/pi-coding-agent@1.11.0",
    "qwen": "@qwen-code/qwen-code@0.24.4",
}
PIP = {"aider": "aider-chat==0.86.2", "open-webui": "open-webui==0.12.4"}
# Open WebUI needs these only for models of its own, and they bring gigabytes with them.
LEFT_OUT = ("accelerate", "faster-whisper", "opencv", "rapidocr", "sentence-transformers", "transformers")


def install(name):
    folder = CACHE / name
    if (folder / "installed").exists():
        return
    print(f"installing {name}", flush=True)
    if name in CONDA:
        run("micromamba", "create", "-y", "-q", "-p", folder, "-c", "conda-forge", CONDA[name])
    elif name in NPM:
        run("npm", "install", "--silent", "--global", "--prefix", folder, NPM[name])
    else:
        run(sys.executable, "-m", "venv", folder)
        run(folder / "bin/pip", "install", "-q", "--no-deps", PIP[name])
        found = distributions(
            name=PIP[name].split("=")[0], path=list(map(str, folder.glob("lib/*/site-packages")))
        )
        needs = [need for need in next(iter(found)).requires if not need.startswith(LEFT_OUT)]
        run(folder / "bin/pip", "install", "-q", "--no-warn-conflicts", *needs)
    (folder / "installed").touch()


def run(*command):
    subprocess.run(command, check=True, env=os.environ | {"PATH": f"{CACHE}/node/bin:{os.environ['PATH']}"})


known = sorted({*CONDA, *NPM, *PIP} - {"node"})
names = sys.argv[1:] or known
if unknown := set(names) - set(known):
    sys.exit(f"error: no client named {min(unknown)}; choose from {', '.join(known)}")
for name in ["node", *names]:
    install(name)
# A process namespace too, so that whatever a client leaves running ends with the suite.
isolated = ["unshare", "-rnpf", "--mount-proc", "--kill-child", "sh", "-c", 'ip link set lo up && "$@"', "-"]
checks = [os.path.join(os.path.dirname(__file__), name) for name in ("check.py", "imports.py")]
pytest = [sys.executable, "-m", "pytest", "-v", *checks]
os.execvpe("unshare", [*isolated, *pytest], os.environ | {"CLAWMINI_TESTS_CLIENTS": " ".join(names)})
