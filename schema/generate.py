"""Writes the files in this folder from the settings' model and the migrations: python schema/generate.py"""

import json
import tempfile
from pathlib import Path
from typing import Any

from clawmini.history import schema
from clawmini.settings.model import SettingsFile
from clawmini.settings.parse import COMMENT_KEY


def settings_schema() -> str:
    schema: dict[str, Any] = SettingsFile.model_json_schema()
    schema["properties"] |= {key: {} for key in SettingsFile.ignored_keys}
    for section in (schema, *schema["$defs"].values()):
        section["additionalProperties"] = False
    for table in (
        schema,
        *schema["$defs"].values(),
        *(schema["properties"][key] for key in ("providers", "jobs")),
    ):
        table["patternProperties"] = {COMMENT_KEY: {}}
    schema |= {"allowComments": True, "allowTrailingCommas": True}  # for VS Code
    return json.dumps({"$schema": "https://json-schema.org/draft/2020-12/schema"} | schema, indent=2) + "\n"


def history_schema() -> str:
    query = """
        SELECT sql FROM sqlite_master WHERE sql IS NOT NULL
        AND tbl_name NOT GLOB 'search_*' AND tbl_name NOT GLOB '*sqlite_*' ORDER BY rowid
    """
    with tempfile.TemporaryDirectory() as folder, schema.opened(f"{folder}/history.db") as db:
        statements = [f"{sql};\n" for (sql,) in db.execute(query)]
    return "\n".join(["-- Generated from migrations/ by schema/generate.py.\n", *statements])


FILES = {"settings.schema.json": settings_schema, "history.sql": history_schema}

if __name__ == "__main__":
    for name, make in FILES.items():
        Path(__file__).with_name(name).write_text(make(), encoding="utf-8")
