"""Checks that a condition compares like with like, and chooses how each mention of a column is read.

A column of prices is numbers in `price < 5`, and text as it is written in `price LIKE '%EUR'`. Each such
reading is a view: a column of the table that SQLite is given.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pyarrow as pa
import sqlglot
from sqlglot import exp

from pipeline.data.column_types import (
    AMBIGUOUS,
    BOOLEAN,
    LIST,
    MONEY,
    NUMBER,
    TEXT,
    TIME,
    Column,
    ColumnType,
    stock_word,
)
from pipeline.data.inference import Cure, ambiguity, declared_type
from pipeline.data.names import folded
from pipeline.data.where.functions import held_time
from pipeline.errors import InputError
from pipeline.kernels import Array

Node = Any  # of sqlglot's syntax tree

_QUOTED, _FORMATTED = "text in quotes", "the text of strftime"
NUMERIC, _TEXTUAL = (NUMBER, MONEY, BOOLEAN), (TEXT, LIST)
EQUALITIES = (exp.EQ, exp.NEQ, exp.NullSafeEQ, exp.NullSafeNEQ)
ORDERINGS = (exp.LT, exp.LTE, exp.GT, exp.GTE)
ARITHMETIC = (exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Mod, exp.Neg, exp.Abs, exp.Round)
CHOICES = (exp.Coalesce, exp.Greatest, exp.Least)
_GIVING_TEXT = (exp.Lower, exp.Upper, exp.Trim, exp.Substring, exp.Replace, exp.DPipe)
TAKING_TEXT = (*_GIVING_TEXT, exp.Like, exp.Glob, exp.Length, exp.StrPosition)
_TIME_FUNCTIONS = {"date": TIME, "datetime": TIME, "time": TEXT, "julianday": NUMBER, "unixepoch": NUMBER}
_SQL_TYPES = {TIME: "TEXT COLLATE time", TEXT: "TEXT", LIST: "TEXT"}
_HOLDS = {NUMBER: "numbers", MONEY: "money", TIME: "times", BOOLEAN: "booleans", TEXT: "text", LIST: "lists"}
_DATE = re.compile(r"\d{4}-\d\d")
_FIRST_TIME_IN_DIGITS = 10**7  # as 20240102 and Unix times are
_ON_TIMES = (
    "Compare it with a time such as '2024-02-01' or 1706745600, or take its Unix seconds with "
    "CAST(strftime('%s', ...) AS INTEGER)."
)


class View(NamedTuple):
    column: str
    sql_type: str
    values: Array  # per distinct cell of the column


class Comparisons:
    """After it is made, `condition` is the SQL to run on a table of `views`."""

    def __init__(self, condition: str, columns: Mapping[str, Column], setting: str, cure: Cure) -> None:
        self._columns, self._setting, self._cure = columns, setting, cure
        self.views: dict[str, View] = {}
        self._edits: dict[int, tuple[int, str]] = {}  # where a replaced part starts: its end and its new text
        try:
            tree = sqlglot.parse_one(f"({condition})", read="sqlite")
            for node in tree.walk():
                self._check(node)
        except (sqlglot.errors.SqlglotError, RecursionError):
            raise InputError(
                f"{setting} is too unusual or too deeply nested to check. Simplify it."
            ) from None
        for name, column in columns.items():
            self.views[name] = View(name, _SQL_TYPES.get(column.type.kind, "NUMERIC"), self._values(name))
        self.condition = f"({condition})"
        for start, (end, text) in sorted(self._edits.items(), reverse=True):
            self.condition = self.condition[:start] + text + self.condition[end + 1 :]

    def _check(self, node: Node) -> None:
        if isinstance(node, EQUALITIES):
            self._equality(node.this, [node.expression])
        elif isinstance(node, exp.In):
            self._equality(node.this, node.expressions)
        elif isinstance(node, exp.Case) and node.this:
            self._equality(node.this, [branch.this for branch in node.args["ifs"]])
        elif isinstance(node, ORDERINGS):
            self._pair(node.this, node.expression, is_ordering=True)
        elif isinstance(node, exp.Between):
            for bound in ("low", "high"):
                self._pair(node.this, node.args[bound], is_ordering=True)
        elif isinstance(node, ARITHMETIC):
            self._arithmetic(node)
        elif name := self._name(node):
            self._mention(node, name)

    def _mention(self, node: Node, name: str) -> None:
        """Check what a column is used for, other than in a comparison or in arithmetic."""
        column, parent = self._columns[name], node.parent
        while isinstance(parent, exp.Paren):
            parent = parent.parent
        kind = column.type.kind
        is_cast_to_text = isinstance(parent, exp.Cast) and self._kind(parent) == TEXT
        is_truth_test = isinstance(parent, exp.Is) and isinstance(parent.expression, exp.Boolean)
        if kind in NUMERIC and (isinstance(parent, TAKING_TEXT) or is_cast_to_text):
            self._view(node, "TEXT", column.texts)
        elif kind == LIST and isinstance(parent, TAKING_TEXT) and _has_quotes(parent):
            # As in `tags LIKE '%"sale"%'`, which looks for a whole value in the text of an array.
            written = np.array(column.cells.to_pylist(), object)
            written[column.is_missing] = None
            self._view(node, "TEXT", written)
        elif parent is None or is_truth_test or isinstance(parent, exp.Connector | exp.Not):
            if kind in (*_TEXTUAL, TIME):
                self._refuse(f"takes {self._described(node)} for true or false", node, BOOLEAN)
        elif isinstance(parent, exp.TsOrDsToTimestamp) or _function(parent) in _TIME_FUNCTIONS:
            modifiers = {literal.name.lower() for literal in parent.find_all(exp.Literal)}
            if kind == TIME and "unixepoch" in modifiers:
                self._refuse_arithmetic(node)
            if kind == NUMBER and not modifiers & {"unixepoch", "auto", "julianday"}:
                self._view_as_times(node)

    def _arithmetic(self, node: Node) -> None:
        is_chain = isinstance(node, exp.Sub) and isinstance(node.this, exp.Sub) and node.this.this.is_int
        if is_chain and re.fullmatch(r"\d{4} - \d\d? - \d\d?", node.sql()):
            date = node.sql().replace(" ", "")
            raise InputError(f"{self._setting} subtracts in {date}. Put a date in single quotes: '{date}'.")
        for operand in map(bare, node.iter_expressions()):
            kind = self._kind(operand)
            if kind == TIME:
                self._refuse_arithmetic(operand)
            if kind in _TEXTUAL and self._name(operand):
                self._refuse(f"calculates with {self._described(operand)}", operand, NUMBER)

    def _equality(self, subject: Node, others: Sequence[Node]) -> None:
        if constant_of(subject) is not None and len(others) == 1:
            subject, others = others[0], [subject]
        constants = [constant_of(other) for other in others]
        ignores_case = isinstance(subject, exp.Lower | exp.Upper | exp.Collate)
        inner = bare(subject.this if ignores_case or isinstance(subject, exp.Coalesce) else subject)
        kind = self._kind(inner) if self._name(inner) else None
        has_dates = any(isinstance(constant, str) and _DATE.match(constant) for constant in constants)
        is_looked_up = kind == LIST or (kind in NUMERIC and not has_dates and not ignores_case)
        if is_looked_up and None not in constants:
            self._view_as_one_of(inner, constants, ignores_case)
        else:
            for other in others:
                self._pair(subject, other, is_ordering=False)

    def _pair(self, left: Node, right: Node, is_ordering: bool) -> None:
        left, right = bare(left), bare(right)
        for one, other in ((left, right), (right, left)):
            kind = self._kind(one)
            if kind == TIME:
                self._against_time(one, other)
            elif kind in NUMERIC:
                self._against_number(one, other, is_ordering)
            elif kind in _TEXTUAL and is_ordering and self._kind(other) == _QUOTED:
                name = self._name(one)
                if name and _DATE.match(other.name) and not any(map(_DATE.match, self._cells(name))):
                    self._refuse_pair(one, other, TIME)

    def _against_time(self, time: Node, other: Node) -> None:
        kind, is_column = self._kind(other), bool(self._name(other))
        if kind == _QUOTED:
            self._respell_time(other, time)
        elif kind == NUMBER and is_column:
            self._view_as_times(other)
        elif kind == NUMBER and not self._name(time):
            self._refuse_arithmetic(time)
        elif kind in (MONEY, BOOLEAN, *_TEXTUAL) and is_column:
            self._refuse_pair(other, time, TIME)

    def _against_number(self, number: Node, other: Node, is_ordering: bool) -> None:
        kind, is_column = self._kind(other), bool(self._name(number))
        if kind == _QUOTED and is_column and self._kind(number) == NUMBER and _DATE.match(other.name):
            self._view_as_times(number)
            self._respell_time(other, number)
        elif kind == _QUOTED and not (is_column and re.fullmatch(r"-?\d+(\.\d+)?", other.name)):
            self._refuse_pair(number, other, TEXT)
        elif kind == _FORMATTED and not is_column:
            self._refuse_arithmetic(other)
        elif kind in _TEXTUAL:
            # A code such as 123 equals its text, in a column that also holds A123.
            is_code = self._name(other) and isinstance(number, exp.Literal) and not is_ordering
            if not is_code:
                self._refuse_pair(other, number, BOOLEAN if self._kind(number) == BOOLEAN else NUMBER)

    def _kind(self, node: Node) -> str | None:
        """Return the type of an expression, or None where it cannot be told."""
        node = bare(node)
        if name := self._name(node):
            return self._columns[name].type.kind
        if isinstance(node, exp.Literal):
            return _QUOTED if node.is_string else NUMBER
        if isinstance(node, exp.Boolean | exp.Predicate):
            return BOOLEAN
        if isinstance(node, exp.CurrentDate | exp.CurrentTimestamp):
            return TIME
        if isinstance(node, CHOICES):
            return self._kind(node.this)
        if isinstance(node, exp.Cast):
            return TEXT if node.to.is_type(*exp.DataType.TEXT_TYPES) else NUMBER
        if isinstance(node, (*ARITHMETIC, exp.Length)):
            return NUMBER
        if isinstance(node, exp.TimeToStr):
            return _FORMATTED
        return TEXT if isinstance(node, _GIVING_TEXT) else _TIME_FUNCTIONS.get(_function(node))

    def _name(self, node: Node) -> str | None:
        """Return the name of the column that `node` is, if it is one."""
        name = folded(node.name) if isinstance(node, exp.Column) else None
        return name if name in self._columns else None

    def _cells(self, name: str) -> list[str]:
        return [text for text in self._columns[name].texts if text is not None]

    def _values(self, name: str) -> Array:
        column = self._columns[name]
        if column.type.form != AMBIGUOUS:
            return column.values
        raise InputError(f"{self._setting} uses {name!r}. {ambiguity(name, column, self._cure)}")

    def _view(self, node: Node, sql_type: str, values: Array) -> None:
        """Let this mention of a column read other `values`."""
        view, place = f" {len(self.views)}", node.this.meta  # No column's name starts with a space.
        self.views[view] = View(folded(node.name), sql_type, values)
        self._edits[place["start"]] = place["end"], f"`{view}`"

    def _view_as_one_of(self, node: Node, constants: Sequence[Any], ignores_case: bool) -> None:
        """Read each cell as the constant that it equals or, in a list, holds. The others stay text."""
        name = folded(node.name)
        column, spelled = self._columns[name], [str(constant) for constant in constants]
        if column.type.kind == LIST:
            key = str.casefold if ignores_case else str
            wanted = dict(zip(map(key, spelled), constants, strict=True))
            found = [next((wanted[key(v)] for v in own if key(v) in wanted), None) for own in column.lists]
        else:
            meanings = Column(pa.array(spelled), column.type._replace(form="point"))
            meant, by_value = meanings.values[meanings.codes], {}
            for constant, text, value in zip(constants, spelled, meant, strict=True):
                # Two words for stock differ, though both may count as 1.
                if value is not None and stock_word(text) is None:
                    by_value[value] = constant
                elif value is None and not self._may_hold(name, text):
                    self._refuse_pair(node, exp.Literal.string(text), TEXT)
            found = [by_value.get(value) for value in self._values(name)]
        values = [text if match is None else match for match, text in zip(found, column.texts, strict=True)]
        self._view(node, "", np.array(values, object))

    def _may_hold(self, name: str, text: str) -> bool:
        """Return whether text that is not of a column's type could still be one of its cells."""
        kind, cells = self._columns[name].type.kind, self._cells(name)
        is_status = kind == BOOLEAN and any(stock_word(cell) is not None for cell in cells)
        return kind == NUMBER or is_status or text in ("", *cells)

    def _view_as_times(self, node: Node) -> None:
        name = folded(node.name)
        column = self._columns[name]
        numbers = [value for value in self._values(name) if value is not None]
        if numbers and not column.time_unit and np.median(numbers) < _FIRST_TIME_IN_DIGITS:
            are_days = 10_000 < np.median(numbers) < 100_000
            cure = self._cure(name, ["time:excel"]) if are_days else "Compare it with a number."
            whether = "They may be a spreadsheet's day numbers. " * bool(are_days)
            raise InputError(f"{self._setting} takes {self._described(node)} for a time. {whether}{cure}")
        times = Column(column.cells, ColumnType(TIME, column.time_unit))
        self._view(node, _SQL_TYPES[TIME], times.values[times.codes])

    def _respell_time(self, literal: Node, against: Node) -> None:
        if not literal.name:
            return
        if (held := held_time(literal.name)) is None:
            raise InputError(
                f"{self._setting} compares {self._described(against)} with {literal.name!r:.60}, which is no "
                "time. Write a time as '2024-02-01', '2024-02-01T09:30:00+01:00' or datetime('now')."
            )
        self._edits[literal.meta["start"]] = literal.meta["end"], f"'{held}' COLLATE time"

    def _described(self, node: Node) -> str:
        if not (name := self._name(node)):
            return f"{node.sql('sqlite'):.60}"
        example = "".join(f" such as {cell!r:.40}" for cell in self._cells(name)[:1])
        return f"{name!r}, which holds {_HOLDS[self._columns[name].type.kind]}{example},"

    def _refuse_pair(self, one: Node, other: Node, wanted: str) -> NoReturn:
        kind = self._kind(other) or ""
        what = f"{self._described(other).rstrip(',')}" + (f" ({kind})" if not self._name(other) else "")
        self._refuse(f"compares {self._described(one)} with {what}", one, wanted)

    def _refuse(self, fault: str, node: Node, wanted: str) -> NoReturn:
        """Raise the error, and offer the `wanted` type only if the column's cells can be read so."""
        name = self._name(node) or ""
        cure = "Compare numbers with numbers, times with times, and text with text in 'single' quotes."
        if name and _could_be(self._columns[name], wanted):
            cure += f" {self._cure(name, [wanted])}"
        raise InputError(f"{self._setting} {fault.rstrip(',')}. {cure}")

    def _refuse_arithmetic(self, node: Node) -> NoReturn:
        column = node.find(exp.Column)
        subject = repr(folded(column.name)) if column else self._described(node)
        raise InputError(
            f"{self._setting} calculates with {subject}, which holds times and not numbers. {_ON_TIMES}"
        )


def _could_be(column: Column, kind: str) -> bool:
    """Return whether most of the column's distinct cells would fit, if its type were declared as `kind`."""
    declared = Column(column.cells, declared_type(kind, column.cells))
    return declared.type.form == AMBIGUOUS or 2 * declared.is_odd.sum() <= (~declared.is_missing).sum()


def _has_quotes(node: Node) -> bool:
    """Return whether a text in the expression has a quotation mark that is not inside a word."""
    return any(re.search(r"\"|\B'|'\B", literal.name) for literal in node.find_all(exp.Literal))


def bare(node: Node) -> Node:
    while isinstance(node, exp.Paren | exp.Collate):
        node = node.this
    return node


def _function(node: Node) -> str:
    """Return the name of the function that `node` calls, or a blank."""
    if isinstance(node, exp.Anonymous):
        return str(node.name).lower()
    return node.key if isinstance(node, exp.Func) else ""


def constant_of(node: Node) -> Any:
    """Return the value of a literal, or None for any other expression."""
    node = bare(node)
    if isinstance(node, exp.Boolean):
        return int(node.this)
    if isinstance(node, exp.Literal) and node.is_string:
        return node.name
    if not node.is_number:
        return None
    number = node.to_py()
    return number if isinstance(number, int) and abs(number) < 2**63 else float(number)
