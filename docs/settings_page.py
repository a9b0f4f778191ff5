"""Writes docs/settings.md from the schema: make docs"""

from itertools import groupby
from pathlib import Path

from pydantic import TypeAdapter

from pipeline.config.recipes import PRESETS
from pipeline.config.section import flatten
from pipeline.config.settings import Settings

INTRODUCTION = """# Settings

<!-- Made from the schema by `make docs`. -->

The project file, `--set KEY=VALUE`, Airflow's trigger form and MLflow's parameters all use these keys.
[Operating](operating.md#settings) says how they combine. The last column is what `preset=paper` sets.
"""
BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}


def shown(value):
    if value in (None, [], ()):
        return ""
    return f"`{str(value).lower() if isinstance(value, bool) else value}`"


def values(field):
    schema = TypeAdapter(field.rebuild_annotation()).json_schema()
    schema = schema.get("anyOf", [schema])[0]
    if "enum" in schema:
        return ", ".join(map(shown, schema["enum"]))
    bounds = [f"{sign} {schema[key]:,.10g}" for key, sign in BOUNDS.items() if key in schema]
    return ", ".join([schema["type"], *bounds])


def page():
    def section(entry):
        return entry[0].partition(".")[0] if "." in entry[0] else ""

    paper, lines = flatten(PRESETS["paper"]), [INTRODUCTION]
    for name, fields in groupby(sorted(Settings.fields(), key=section), key=section):
        columns = ["Key", "Meaning", "Values", "Default", "Paper"][: 5 if name in PRESETS["paper"] else 4]
        rows = [columns, ["---"] * len(columns)]
        for key, field in fields:
            cells = [
                f"`{key}`",
                field.description,
                values(field),
                shown(field.default),
                shown(paper.get(key)),
            ]
            rows.append(cells[: len(columns)])
        lines += [f"## {name or 'General'}", "", *(f"| {' | '.join(row)} |" for row in rows), ""]
    return "\n".join(lines)


if __name__ == "__main__":
    Path(__file__).with_name("settings.md").write_text(page())
