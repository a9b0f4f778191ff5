"""The parts of an HTML page that loads nothing from elsewhere and escapes all text."""

from collections.abc import Iterable
from typing import Literal

import pandas as pd
from markupsafe import Markup

Tone = Literal["plain", "good", "open", "bad"]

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
th { background: #f3f5f8 }
img { max-width: 100% }
ul { margin: .2rem 0; padding-left: 1.4rem; overflow-wrap: anywhere }
summary { cursor: pointer; margin: .3rem 0; font-weight: 600 }
figure { display: inline-block; vertical-align: top; width: 17rem; margin: 0 1rem 1rem 0 }
figcaption { color: #4a5565; font-size: 13px }
.figures td { white-space: nowrap }
.cards { margin: 0 }
.cards table { width: 100%; height: 1px }
.cards th, .cards td { border: 0; background: none; padding: .15rem .25rem }
.cards td:first-child { font-weight: 600; width: 4.2rem; vertical-align: middle }
.card p { margin: 0 }
.cards .card { height: 100%; box-sizing: border-box }
.good, .open, .bad { padding: .35rem .6rem; border-left: 4px solid }
.open { background: #fdf6e3; border-color: #b7860b }
.good { background: #edf7f0; border-color: #23794a }
.bad { background: #fdf0ee; border-color: #b8392b }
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


def captioned(picture: Markup, caption: str) -> Markup:
    return Markup("<figure>{}<figcaption>{}</figcaption></figure>").format(picture, caption)


def folded(summary: str, *blocks: Markup) -> Markup:
    return Markup("<details><summary>{}</summary>{}</details>").format(summary, Markup("\n").join(blocks))


def table(frame: pd.DataFrame, holds: Literal["text", "figures", "cards"] = "text") -> Markup:
    head = Markup("").join(Markup("<th>{}</th>").format(name) for name in frame.columns)
    rows = Markup("\n").join(
        Markup("<tr>{}</tr>").format(Markup("").join(Markup("<td>{}</td>").format(_cell(v)) for v in row))
        for row in frame.itertuples(index=False)
    )
    return Markup('<div class="table {}"><table><tr>{}</tr>\n{}</table></div>').format(holds, head, rows)


def _cell(value: object) -> str:
    if value is None or value is pd.NA or value != value:
        return ""
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return value if isinstance(value, Markup) else str(value)
