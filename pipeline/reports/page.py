"""The parts of an HTML page that loads nothing from elsewhere and escapes all text."""

from collections.abc import Iterable
from typing import Literal

import pandas as pd
from markupsafe import Markup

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
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff;
       max-width: 72rem; margin: 2rem auto; padding: 0 1rem }
h2 { margin-top: 2.2rem; border-bottom: 1px solid #d8dee6 }
p { white-space: pre-line; overflow-wrap: anywhere }
.table { overflow-x: auto; margin: .8rem 0 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .7rem; border-bottom: 1px solid #e6eaef; text-align: left; vertical-align: top }
th { background: #f3f5f8 }
img { max-width: 100% }
summary { cursor: pointer; margin: .5rem 0; font-weight: 600 }
.good, .bad { padding: .6rem .9rem; border-left: 4px solid }
.good { background: #edf7f0; border-color: #23794a }
.bad { background: #fdf0ee; border-color: #b8392b }
""")


def page(title: str, blocks: Iterable[Markup]) -> str:
    return str(_PAGE.format(title=title, style=_STYLE, body=Markup("\n").join(blocks)))


def heading(text: str, level: Literal[2, 3] = 2) -> Markup:
    return Markup("<h{0}>{1}</h{0}>").format(level, text)


def paragraph(text: str, tone: Literal["plain", "good", "bad"] = "plain") -> Markup:
    return Markup('<p class="{}">{}</p>').format(tone, text)


def folded(summary: str, *blocks: Markup) -> Markup:
    return Markup("<details><summary>{}</summary>{}</details>").format(summary, Markup("\n").join(blocks))


def table(frame: pd.DataFrame) -> Markup:
    head = Markup("").join(Markup("<th>{}</th>").format(name) for name in frame.columns)
    rows = Markup("\n").join(
        Markup("<tr>{}</tr>").format(Markup("").join(Markup("<td>{}</td>").format(_cell(v)) for v in row))
        for row in frame.itertuples(index=False)
    )
    return Markup('<div class="table"><table><tr>{}</tr>\n{}</table></div>').format(head, rows)


def _cell(value: object) -> str:
    if value is None or value is pd.NA or value != value:
        return ""
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return str(value)
