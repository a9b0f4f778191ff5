"""Settings for reading the catalogue, which is often exported by another system than the log."""

from pydantic import Field

from pipeline.config.encoding import Encoding
from pipeline.config.section import Section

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


class CatalogueSettings(Section):
    columns: CatalogueColumns = CatalogueColumns()
    encoding: Encoding | None = Field(
        None, description="The encoding of the catalogue's files. By default, that of `encoding`."
    )
