"""Writes docs/settings.md from the schema: make docs"""

from itertools import groupby
from pathlib import Path

from pydantic import TypeAdapter

from pipeline.config.recipes import preset
from pipeline.config.settings import Settings

INTRODUCTION = """# Settings

<!-- Made from the schema by `make docs`. -->

The project file, `--set KEY=VALUE`, Airflow's trigger form and MLflow's parameters all use these keys.
[Operating](operating.md#settings) says how they combine. "Paper" is what `preset=paper` sets.
`temporalmf.ranker.*` has the keys and defaults of `dlda.ranker.*`.
"""
BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}


def shown(value):
    if value in (None, [], (), {}):
        return ""
    if isinstance(value, tuple):
        value = ",".join(part if isinstance(part, str) else f"{part:g}" for part in value)
    return f"`{str(value).lower() if isinstance(value, bool) else value}`"


def values(field):
    schema = TypeAdapter(field.rebuild_annotation()).json_schema()
    schema = schema.get("anyOf", [schema])[0]
    if "enum" in schema:
        return ", ".join(map(shown, schema["enum"]))
    if schema["type"] in ("string", "boolean", "object"):
        return ""
    if "minimum" in schema and "maximum" in schema:
        return f"{schema['type']} {schema['minimum']:,.10g}–{schema['maximum']:,.10g}"
    bounds = [f"{sign} {schema[key]:,.10g}" for key, sign in BOUNDS.items() if key in schema]
    return f"{schema['type']} {', '.join(bounds)}".strip()


def page():
    def section(entry):
        return entry[0].partition(".")[0] if "." in entry[0] else ""

    paper, lines = preset("paper"), [INTRODUCTION]
    listed = [entry for entry in Settings.fields() if not entry[0].startswith("temporalmf.ranker.")]
    for name, fields in groupby(sorted(listed, key=section), key=section):
        lines += [f"## {name or 'General'}", "", "| Key | Meaning | Values | Default |", "|---|---|---|---|"]
        for key, field in fields:
            default = shown(field.default)
            if key in paper and paper[key] != field.default:
                default = f"{default} (paper {shown(paper[key])})".strip()
            cells = f"`{key}`", field.description.replace("|", r"\|"), values(field), default
            lines.append("|" + "".join(f" {cell} |" if cell else " |" for cell in cells))
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    Path(__file__).with_name("settings.md").write_text(page())
