"""Chooses the value to bind to each parameter of a condition.

A visitor's values have no declared type, so each takes the type of what it is compared with. One that does
not fit is NULL and no error, as one visitor's odd value must neither fail a request nor show in a message.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sqlglot import exp

from pipeline.data.column_types import NUMBER, TEXT, TIME, Column, truth_word
from pipeline.data.inference import Cure
from pipeline.data.where.comparisons import (
    ARITHMETIC,
    CHOICES,
    EQUALITIES,
    NUMERIC,
    ORDERINGS,
    TAKING_TEXT,
    Comparisons,
    Node,
    bare,
    constant_of,
)
from pipeline.data.where.functions import held_time

_COMPARING = (*EQUALITIES, *ORDERINGS, exp.In, exp.Between)
_PASSING_ON = (exp.Paren, exp.Collate, *CHOICES)


class Bindings(Comparisons):
    """After it is made, `parameters` has the values to run its `condition` with."""

    def __init__(
        self,
        condition: str,
        columns: Mapping[str, Column],
        setting: str,
        cure: Cure,
        given: Mapping[str, tuple[str, ...]],
    ) -> None:
        self._given, self.parameters = given, dict[str, Any]()
        super().__init__(condition, columns, setting, cure)

    def _check(self, node: Node) -> None:
        if not isinstance(node, exp.Placeholder):
            super()._check(node)
        elif node.name not in self.parameters:  # An equality comes before its operands, and may have chosen.
            texts, kind = self._given[node.name], self._wanted(node)
            self.parameters[node.name] = _typed("|".join(texts), kind) if texts else None

    def _equality(self, subject: Node, others: Sequence[Node]) -> None:
        """Let a list equal each of its values, as a column of lists does."""
        if len(others) == 1 and (self._name(_operand(others[0])) or constant_of(subject) is not None):
            subject, others = others[0], [subject]
        inner, operands = _operand(subject), [_operand(other) for other in others]
        constants = [constant_of(other) for other in others]
        ignores_case = isinstance(subject, exp.Lower | exp.Upper | exp.Collate)
        if isinstance(inner, exp.Placeholder) and None not in constants:
            wanted = {_key(constant, ignores_case) for constant in constants}
            if held := [value for value in self._values_of(inner) if _key(value, ignores_case) in wanted]:
                self.parameters[inner.name] = held[0]
        elif self._name(inner) and any(isinstance(operand, exp.Placeholder) for operand in operands):
            self._view_as_given(inner, operands, ignores_case)
        else:
            super()._equality(subject, others)

    def _view_as_given(self, node: Node, operands: Sequence[Node], ignores_case: bool) -> None:
        """Read each cell that shares a value with a parameter as that parameter's first value."""
        name = self._name(node) or ""
        wanted: dict[Any, Any] = {}
        for operand in operands:
            if isinstance(operand, exp.Placeholder):
                values = self._values_of(operand)
                self.parameters[operand.name] = values[0] if values else None
                wanted |= {_key(value, ignores_case): values[0] for value in values}
            elif (constant := constant_of(operand)) is not None:
                wanted[_key(constant, ignores_case)] = constant
        column, cells = self._columns[name], self._values(name)
        is_text = column.type.kind not in (*NUMERIC, TIME)
        found = [
            next((wanted[key] for value in own if (key := _key(value, ignores_case)) in wanted), cell)
            for cell, own in zip(cells, column.lists if is_text else cells[:, None], strict=True)
        ]
        self._view(node, "TEXT" if is_text else "NUMERIC", np.array(found, object))

    def _values_of(self, parameter: Node) -> list[Any]:
        kind = self._wanted(parameter)
        return [value for text in self._given[parameter.name] if (value := _typed(text, kind)) is not None]

    def _wanted(self, node: Node) -> str | None:
        """Return the type that a parameter's place asks for, or None if any will do."""
        partners: list[Node] = []
        while isinstance(node.parent, _PASSING_ON):
            partners += node.parent.iter_expressions() if isinstance(node.parent, CHOICES) else []
            node = node.parent
        parent = node.parent
        if parent is None or isinstance(parent, (*ARITHMETIC, exp.Connector, exp.Not, exp.If)):
            return NUMBER
        if isinstance(parent, TAKING_TEXT):
            return TEXT
        if isinstance(parent, (*_COMPARING, exp.Is)):
            partners = [*parent.iter_expressions(), *partners]
        elif isinstance(parent, exp.Case) and node is parent.this:
            partners += (branch.this for branch in parent.args["ifs"])
        return next(filter(None, map(self._kind, partners)), None)


def _operand(node: Node) -> Node:
    """Return the column or the parameter in `lower(x)`, `coalesce(x, ...)` and their like."""
    node = bare(node)
    return _operand(node.this) if isinstance(node, exp.Lower | exp.Upper | exp.Coalesce) else node


def _key(value: Any, ignores_case: bool) -> Any:
    return value.casefold() if ignores_case and isinstance(value, str) else value


def _typed(text: str, kind: str | None) -> Any:
    if kind == TIME:
        return held_time(text)
    if kind is not None and kind not in NUMERIC:
        return text
    try:
        number = int(text) if text.isdecimal() and len(text) < 19 else float(text)
    except ValueError:
        return truth_word(text) if kind else text
    return number if math.isfinite(number) else None if kind else text
