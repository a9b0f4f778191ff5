"""Settings for reading the catalogue, which is often exported by another system than the log."""

from pydantic import Field, field_validator

from pipeline.config.encoding import Encoding
from pipeline.config.section import Section

_MARKS = ("point", "comma")
# Each type of a column, with the forms that may follow it after a colon.
_TYPES = {
    "number": _MARKS,
    "money": _MARKS,
    "time": ("day-first", "month-first", "year-first", "excel", "seconds", "milliseconds"),
    "boolean": (),
    "text": (),
    "list": ("comma", "semicolon"),
}
_HOW = "its name, its position from 1, or `none`."


class CatalogueColumns(Section):
    item: str | None = Field(None, description="The catalogue's id column: its name, or its position from 1.")
    title: str | None = Field(None, description=f"The catalogue's column of titles: {_HOW}")
    category: str | None = Field(None, description=f"The catalogue's column of categories: {_HOW}")
    text: str | None = Field(None, description=f"The catalogue's column of descriptions: {_HOW}")
    available: str | None = Field(None, description=f"The catalogue's column of stock: {_HOW}")
    variant_of: str | None = Field(
        None, description=f"The catalogue's column that names the product of each variant: {_HOW}"
    )
    vector: str | None = Field(None, description=f"The catalogue's column of vectors: {_HOW}")


class CatalogueSettings(Section):
    columns: CatalogueColumns = CatalogueColumns()
    encoding: Encoding | None = Field(
        None, description="The encoding of the catalogue's files. By default, that of `encoding`."
    )
    embedding_model: str | None = Field(
        None,
        description="A sentence-embedding model that computes the items' vectors: its name on the "
        "Hugging Face Hub, or a folder. It needs the extra `embeddings`.",
    )
    types: dict[str, str] = Field(
        {},
        description="The types of the catalogue's columns, such as price=money,size=text, or one column as "
        "`catalogue.types.COLUMN`: number, money, time, boolean, text or list. By default the cells decide.",
    )

    @field_validator("types")
    @classmethod
    def _known_types(cls, types: dict[str, str]) -> dict[str, str]:
        known = [*_TYPES, *(f"{kind}:{form}" for kind, forms in _TYPES.items() for form in forms)]
        for column, declared in types.items():
            if declared not in known:
                raise ValueError(f"the type of {column!r:.60} must be one of {', '.join(known)}")
        return types
