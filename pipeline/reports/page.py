"""The parts of an HTML page that loads nothing from elsewhere and escapes all text."""

from collections.abc import Iterable, Mapping
from typing import Literal

import pandas as pd
from markupsafe import Markup

Tone = Literal["plain", "good", "open", "bad"]
# On a narrow page, each row of a table with more columns than this becomes a block of labelled values.
_MOST_NARROW_COLUMNS = 4

_PAGE = Markup("""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title}</title>
<style>{style}</style>
</head>
<body>
<h1>{title}</h1>
{body}
</body>
</html>
""")

_STYLE = Markup("""
body { font: 14px/1.45 system-ui, sans-serif; color: #1c2430; background: #fff;
       max-width: 72rem; margin: .8rem auto; padding: 0 1rem }
h1 { font-size: 1.35rem; margin: 0 }
h2 { font-size: 1.1rem; margin: 1.1rem 0 .4rem; border-bottom: 1px solid #d8dee6 }
p { white-space: pre-line; overflow-wrap: anywhere }
.table { overflow-x: auto; margin: .8rem 0 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .7rem; border-bottom: 1px solid #e6eaef; text-align: left; vertical-align: top }
th { background: #f3f5f8; white-space: pre-line; font-weight: 400 }
th::first-line { font-weight: 600 }
dt { font-weight: 600 }
dd { margin: 0 0 .4rem }
img { max-width: 100%; vertical-align: top }
h1, h2, h3, summary, .card { overflow-wrap: anywhere }
ul { margin: .2rem 0; padding-left: 1.4rem; overflow-wrap: anywhere }
summary { cursor: pointer; margin: .3rem 0; font-weight: 600 }
figure { display: inline-block; vertical-align: top; width: 17rem; margin: 0 1rem 1rem 0 }
figcaption { color: #4a5565; font-size: 13px }
.text td { overflow-wrap: anywhere; min-width: 5rem }
.cards { margin: 0 }
.cards table { width: 100%; height: 1px }
.cards th, .cards td { border: 0; background: none; padding: .15rem .25rem }
.cards th { padding-left: .9rem }
.cards td:first-child { font-weight: 600; width: 4.2rem; vertical-align: middle }
.card p { margin: 0 }
.cards .card { height: 100%; box-sizing: border-box }
.good, .open, .bad { padding: .35rem .6rem; border-left: 4px solid }
.open { background: #fdf6e3; border-color: #b7860b }
.good { background: #edf7f0; border-color: #23794a }
.bad { background: #fdf0ee; border-color: #b8392b }
.card + .card { margin-top: .4rem }
@media (max-width: 58rem) {
  .wide table, .wide tbody { display: block }
  .wide tr { display: grid; grid-template-columns: repeat(auto-fill, minmax(10rem, 1fr));
             border-bottom: 1px solid #d8dee6; padding-bottom: .3rem }
  .wide tr:first-child, .wide td:empty { display: none }
  .wide td { border: 0; padding: .15rem .4rem; overflow-wrap: anywhere }
  .wide td:first-child { grid-column: 1 / -1; background: #f3f5f8; font-weight: 600 }
  .wide td + td::before { content: attr(data-label); display: block; white-space: pre-line;
                          color: #4a5565; font-size: 12px }
}
@media (max-width: 36rem) {
  table { width: 100%; table-layout: fixed }
  th, td { padding: .25rem .3rem; overflow-wrap: anywhere }
  .facts th:last-child { width: 4rem }
  .cards table, .cards tbody, .cards tr, .cards td { display: block; height: auto }
  .cards tr:first-child, .cards td:empty { display: none }
  .cards td:first-child { width: auto }
  .cards td + td::before { content: attr(data-label); color: #4a5565; font-size: 12px }
  .cards .card { height: auto }
}
""")


def page(title: str, blocks: Iterable[Markup]) -> str:
    return str(_PAGE.format(title=title, style=_STYLE, body=Markup("\n").join(blocks)))


def heading(text: str, level: Literal[2, 3] = 2) -> Markup:
    return Markup("<h{0}>{1}</h{0}>").format(level, text)


def paragraph(text: str, tone: Tone = "plain") -> Markup:
    return Markup('<p class="{}">{}</p>').format(tone, text)


def bullets(texts: Iterable[str]) -> Markup:
    return Markup("<ul>{}</ul>").format(Markup("").join(Markup("<li>{}</li>").format(text) for text in texts))


def card(title: str, body: Markup, tone: Tone) -> Markup:
    return Markup('<div class="card {}"><strong>{}</strong>{}</div>').format(tone, title, body)


def definitions(meanings: Mapping[str, str]) -> Markup:
    pairs = (Markup("<dt>{}</dt><dd>{}</dd>").format(*pair) for pair in meanings.items())
    return Markup("<dl>{}</dl>").format(Markup("\n").join(pairs))


def captioned(picture: Markup, caption: str) -> Markup:
    return Markup("<figure>{}<figcaption>{}</figcaption></figure>").format(picture, caption)


def folded(summary: str, *blocks: Markup) -> Markup:
    return Markup("<details><summary>{}</summary>{}</details>").format(summary, Markup("\n").join(blocks))


def table(frame: pd.DataFrame, holds: Literal["text", "figures", "facts", "cards"] = "text") -> Markup:
    head = Markup("").join(Markup("<th>{}</th>").format(name) for name in frame.columns)
    is_wide = len(frame.columns) > _MOST_NARROW_COLUMNS and holds != "cards"
    cell = Markup('<td data-label="{0}">{1}</td>' if is_wide or holds == "cards" else "<td>{1}</td>")
    rows = Markup("\n").join(
        Markup("<tr>{}</tr>").format(Markup("").join(map(cell.format, frame.columns, map(_cell, row))))
        for row in frame.itertuples(index=False)
    )
    kind = holds + " wide" * is_wide
    return Markup('<div class="table {}"><table><tr>{}</tr>\n{}</table></div>').format(kind, head, rows)


def _cell(value: object) -> str:
    if value is None or value is pd.NA or value != value:
        return ""
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return value if isinstance(value, Markup) else str(value)
