"""Writes docs/built-in-features.md from the feature groups and candidate sources: make docs"""

from pathlib import Path

from pipeline.ranking.candidates.base import CandidateSource
from pipeline.ranking.components import _built_in
from pipeline.ranking.features.base import FeatureGroup

GROUPS = """# Built-in features

<!-- Made from the code by `make docs`. -->

For each list, *candidate sources* offer a few hundred items, *feature groups* describe each of them
with numbers, and the *reranker* turns those numbers into a score. This page has their exact names.
[Ranking](ranking.md) explains what they mean, and [Your own features](features.md) shows how to add one.
The setting `ranker.without` takes the name of any group or source, and switches it off.

## Feature groups

A feature's full name is `GROUP.FEATURE`. A *retired* feature is computed for stored models only, and
new models give it no weight. [Ordering your own list](impressions.md#ordering-your-own-list) uses some
further features, which are not listed here.

| Group | Features | Defined in |
|---|---|---|"""
SOURCES = """
## Candidate sources

| Source | Offers at most | Defined in |
|---|---|---|"""


def features(group):
    return ", ".join(f"`{name}`" + " (retired)" * (name in group.retired) for name in group.features)


def offers(source):
    if source.limit == CandidateSource.limit:
        return f"{source.quota} items"
    return f"{source.quota} items, until there are {source.limit} candidates"


def rows(base, describe):
    kinds = sorted((kind for kind in _built_in() if issubclass(kind, base)), key=lambda kind: kind.name)
    for kind in kinds:
        link = f"[`{kind.__name__}`](../{kind.__module__.replace('.', '/')}.py)"
        yield f"| `{kind.name}` | {describe(kind)} | {link} |"


def page():
    return "\n".join([GROUPS, *rows(FeatureGroup, features), SOURCES, *rows(CandidateSource, offers), ""])


if __name__ == "__main__":
    Path(__file__).with_name("built-in-features.md").write_text(page())
