"""The package installs, and the docs and generated files are true."""

import os
import re
import runpy
import shutil
import subprocess
import sys

import pytest

from clawmini.cli.parser import COMMANDS
from clawmini.settings.model import SettingsFile
from clawmini.settings.parse import parse_settings
from tests.support.replies import say
from tests.support.world import ROOT, until

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language, *pages):
    return [
        code
        for page in pages
        for code in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)
    ]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_generated_files_are_not_stale():
    for name, make in runpy.run_path(str(ROOT / "schema/generate.py"))["FILES"].items():
        assert (ROOT / "schema" / name).read_text() == make(), "run `python schema/generate.py`"


def test_the_docs_name_every_command_and_setting_and_their_examples_and_links_hold():
    assert [name for name in COMMANDS if f"`{name}" not in (ROOT / "docs/commands.md").read_text()] == []
    keys = [field.alias for field in SettingsFile.model_fields.values()]
    assert [key for key in keys if f"| `{key}` |" not in (ROOT / "docs/settings.md").read_text()] == []
    assert len([parse_settings(code.encode()) for code in blocks("json", *PAGES)]) >= 3
    for page in PAGES:
        for name, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name} links to {name}"
            assert not anchor or anchor in anchors(target), f"{page.name} links to {name}#{anchor}"


def test_the_docs_queries_find_something(world):
    world.provider.will(say(calls=[("current_time", {})]))
    world.send("Start the backfill")
    until(lambda: world.sql("SELECT 1 FROM searchable WHERE through_id = (SELECT max(id) FROM messages)"))
    assert [len(world.objects("sql", query)) for query in blocks("sql", *PAGES)] == [1] * 4


@pytest.mark.parametrize("source", ["readme", "wheel", "git"])
def test_the_main_job_runs_when_installed_outside_the_checkout(tmp_path, source, users_environment):
    clone, environment = tmp_path / "clone", tmp_path / "elsewhere"
    shutil.copytree(ROOT, clone, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    commands = blocks("sh", ROOT / "README.md")
    pip = f"{environment}/bin/pip"
    git = "git init -q && git add . && git -c user.name=t -c user.email=t@example.com commit -qm m"
    builds = {
        "wheel": f"{pip} wheel -q --no-deps -w dist . && {pip} install -q dist/*.whl",
        "git": f"{git} && {pip} install -q git+file://{clone}",
    }
    script = commands[0]
    if source != "readme":
        script = f"python3 -m venv {environment} && {builds[source]} && cd .. && rm -r clone"
        script += f" && {environment}/bin/clawmini send 'What year is it?'"
    programs = clone / ".venv/bin" if source == "readme" else environment / "bin"
    variables = users_environment | {
        "PATH": f"{programs}:{os.path.dirname(sys.executable)}:{os.environ['PATH']}",
        "CLAWMINI_DIR": str(tmp_path / ".clawmini"),
    }
    try:
        done = subprocess.run(
            f"set -e\n{script}{os.linesep}{commands[-1]}",
            shell=True,
            cwd=clone,
            env=variables,
            capture_output=True,
            text=True,
        )
    finally:
        subprocess.run("clawmini down", shell=True, env=variables, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert re.match(
        r"A model would receive: \[\d{4}-\d\d-\d\d \d\d:\d\d \S+\] What year is it\?\n", done.stdout
    )
    assert (
        len(re.findall(r"  What year is it\?$", done.stdout, re.MULTILINE)) == 2
    )  # in `history` and in `sql`
