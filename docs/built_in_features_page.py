"""Writes docs/built-in-features.md from the feature groups and candidate sources: make docs"""

import inspect
from fnmatch import filter as matching
from pathlib import Path

from pipeline.ranking.candidates.base import CandidateSource
from pipeline.ranking.components import Components, _built_in
from pipeline.ranking.features.base import FeatureGroup
from pipeline.ranking.given.tables import given_components

GROUPS = """# Built-in features

<!-- Made from the code by `make docs`. -->

For each list, *candidate sources* offer a few hundred items, *feature groups* describe each of them
with numbers, and the *reranker* turns those numbers into a score. This page has their names and meanings.
[Ranking](ranking.md) explains how they work together, and [Your own features](features.md) shows how
to add one.

A feature's full name is `GROUP.FEATURE`. "The log of" a number is its logarithm. A *half-life* is the
age at which an event counts half. A *retired* feature is computed for stored models only, and new models
give it no weight.

Several features compare a candidate with the user's own items. Their names say which *history weights*
those items get:

| History weights | The items that count most |
|---|---|
| `last` | The user's very last items |
| `recent` | The user's recent items |
| `lasting` | All of the user's items. Older ones fade slowly, and well rated ones count more |
| `liked` | The items that the user rated best |

## Feature groups

The setting `ranker.without` takes the name of any of these groups, and switches it off."""
GIVEN = """
## Further groups for given lists

A *given list* is one that you send to be [put in a new order](impressions.md#ordering-your-own-list).
Its reranker reads the groups above, and these as well."""
SOURCES = """
## Candidate sources

`ranker.without` takes these names too. [Ranking](ranking.md#candidates) says which items each source offers.

| Source | Offers at most | Defined in |
|---|---|---|"""


def link(kind):
    return f"[`{kind.__name__}`](../{kind.__module__.replace('.', '/')}.py)"


def section(group):
    """Yield a group's lines. Its docstring gives each feature a meaning, by its name or by a pattern."""
    summary, meanings = inspect.getdoc(group).split("\n\nFeatures:\n")
    yield f"\n### `{group.name}`\n\n{summary} It is defined in {link(group)}.\n"
    yield "| Features | Meaning |\n|---|---|"
    explained = []
    for line in meanings.splitlines():
        patterns, meaning = line.strip().split(": ", 1)
        names = [name for pattern in patterns.split(", ") for name in matching(group.features, pattern)]
        explained += names
        shown = (f"`{name}`" + " (retired)" * (name in group.retired) for name in names)
        yield f"| {', '.join(shown)} | {meaning} |"
    if sorted(explained) != sorted(group.features):
        raise ValueError(f"The docstring of {group.__name__} must explain each of its features once.")


def offers(source):
    if source.limit == CandidateSource.limit:
        return f"{source.quota} items"
    return f"{source.quota} items, until there are {source.limit} candidates"


def built_in(base):
    return sorted((kind for kind in _built_in() if issubclass(kind, base)), key=lambda kind: kind.name)


def page():
    groups = built_in(FeatureGroup)
    given = [group for group in given_components(Components((), tuple(groups))).groups if group not in groups]
    lines = [GROUPS, *(line for group in groups for line in section(group))]
    lines += [GIVEN, *(line for group in given for line in section(group))]
    lines += [
        SOURCES,
        *(f"| `{kind.name}` | {offers(kind)} | {link(kind)} |" for kind in built_in(CandidateSource)),
    ]
    return "\n".join([*lines, ""])


if __name__ == "__main__":
    Path(__file__).with_name("built-in-features.md").write_text(page())
