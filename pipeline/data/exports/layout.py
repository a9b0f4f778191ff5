"""Decides which of a catalogue's columns are the id, the title, the category and the text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from pipeline.config.catalogue import CatalogueColumns
from pipeline.config.reading import NO_COLUMN, Columns
from pipeline.data.columns import Head, Layout
from pipeline.data.names import listed, plain
from pipeline.data.platforms import PATTERNS, all_say
from pipeline.errors import InputError

SECTION = "catalogue.columns"


@dataclass(frozen=True)
class CatalogueLayout(Layout):
    """The settings `catalogue.columns.*` are binding here, where `columns.*` are only hints."""

    own: Mapping[str, str] = field(default_factory=dict)

    def choosing(self, columns: Columns) -> Layout:
        return replace(self, chosen={**super().choosing(columns).chosen, **self.own})

    def named(self, role: str, names: Sequence[str]) -> list[int]:
        return positions_of(self.own[role], names) if role in self.own else super().named(role, names)

    def patterns(self, role: str) -> tuple[str, ...]:
        # The general patterns end in guesses, such as the title for an id, which platforms' names beat.
        general, sure = super().patterns(role), 3 if role == "item" else 2
        return (*general[:sure], *PATTERNS[role], *general[sure:])

    def by_name(
        self, names: Sequence[str], head: Head, where: str, keys: Mapping[str, int], notes: list[str]
    ) -> dict[str, int]:
        names = list(names)
        if not self.named("category", names):
            found = [at for group in self.candidates("category", names) for at in group]
            cells = {at: [cell for cell in head(at) if cell.strip()] for at in found}
            for at in found:
                if not cells[at] and any(cells.values()):
                    names[at] += " (blank)"
                elif all_say(cells[at], "product_kinds"):
                    names[at] += " (kinds of product)"
        return super().by_name(names, head, where, keys, notes)

    def by_position(self, rows: Sequence[Sequence[str]], width: int, where: str) -> dict[str, int]:
        positions = super().by_position(rows, width, where)
        if "title" in self.own or "title" not in positions:
            return positions
        columns = [[row[at] for row in rows if at < len(row)] for at in range(width)]
        phrases = [at for at in range(positions["title"], width) if _holds_phrases(columns[at])]
        guessed = columns[positions["title"]]
        is_label = 2 * len(set(guessed)) <= len(guessed) or all(map(_is_code, guessed))
        if phrases and phrases[0] != positions["title"] and is_label:
            raise InputError(
                f"{where} has no header that is recognised, and its column {positions['title'] + 1} does not "
                "look like titles. Add a header, or give positions from 1, as in "
                f"{self.setting_line('title', str(phrases[0] + 1))}."
            )
        return positions

    def _can_choose(self, role: str) -> bool:
        return True

    def _open_roles(self, settled: Mapping[str, int], roles: Sequence[str]) -> list[str]:
        ignored = [role for role in self.optional if self.own.get(role, "").lower() == NO_COLUMN]
        return [role for role in super()._open_roles(settled, roles) if role not in ignored]

    def chosen_positions(self, names: Sequence[str], where: str) -> dict[str, int]:
        for role in self._open_roles({}, self.roles + self.details):
            if role in self.own and not self.named(role, names):
                raise no_such_column(role, self.own[role], names, where)
        return super().chosen_positions(names, where)


def catalogue_layout(chosen: CatalogueColumns) -> Layout:
    roles, details = ("item", "title"), ("category", "text")
    own = {role: name for role, name in chosen if name and role in roles + details}
    return CatalogueLayout(roles, ("title",), details, keeps_all=True, section=SECTION, own=own)


def positions_of(wanted: str, names: Sequence[str]) -> list[int]:
    """Return where the columns are that a setting gives, by their name or by a position from 1."""
    if exact := [at for at, name in enumerate(names) if name.strip() == wanted]:
        return exact
    if wanted.isdecimal():
        return [int(wanted) - 1] if 1 <= int(wanted) <= len(names) else []
    return [at for at, name in enumerate(names) if plain(name) == plain(wanted) != ""]


def no_such_column(role: str, wanted: str, names: Sequence[str], where: str) -> InputError:
    has = listed(names) if any(names) else f"1 to {len(names)}"
    return InputError(
        f"{SECTION}.{role} is {wanted!r}, but {where} has no such column. Its columns are {has}."
    )


def _holds_phrases(cells: Sequence[str]) -> bool:
    phrases = {cell for cell in cells if " " in cell.strip() and any(map(str.isalpha, cell))}
    return 2 * len(phrases) > len(cells)


def _is_code(cell: str) -> bool:
    return cell.isascii() and " " not in cell.strip() and (cell == cell.lower() or cell == cell.upper())
