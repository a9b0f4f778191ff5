"""What web pages may do at a server."""

import re
from typing import Any

from pydantic import Field, field_validator

from pipeline.config.event_fields import OPTIONAL_FIELDS
from pipeline.config.section import Section, names_in

_ORIGIN = re.compile(r"[a-z][a-z0-9+.-]*://([a-z0-9_.-]+|\[[0-9a-f:]+\])(:\d{1,5})?")
_DEFAULT_PORT = re.compile(r"^(https://.*):443$|^(http://.*):80$")


class BrowserSettings(Section):
    key: str | None = Field(
        None,
        pattern=r"^[A-Za-z0-9_-]{1,200}$",
        description="The publishable key that web pages send: letters, digits, _ and -. It is no secret. "
        "Without one, no page is answered.",
    )
    origins: tuple[str, ...] = Field(
        (), description="The sites whose pages may call, such as https://www.example.com."
    )
    requests_per_minute: int = Field(
        600,
        ge=1,
        description="The rate limit for each address. Each 1,000 bytes of a body count as a request too, and "
        "so do each 20 items that are listed or reported.",
    )
    event_types: tuple[str, ...] = Field(
        ("add_to_cart", "add_to_wishlist", "click", "impression", "remove_from_cart", "share", "view"),
        description="The event types that a page may post.",
    )
    event_fields: tuple[str, ...] = Field(
        (),
        description="Fields that a page may give an event beside its type, list, position and context, such "
        "as rating or value. Anyone can forge them.",
    )

    @field_validator("origins", "event_types", "event_fields", mode="before")
    @classmethod
    def _list_from_text(cls, value: Any) -> Any:
        return names_in(value) if isinstance(value, str | list | tuple) else value

    @field_validator("origins")
    @classmethod
    def _as_browsers_send_them(cls, origins: tuple[str, ...]) -> tuple[str, ...]:
        origins = tuple(_DEFAULT_PORT.sub(r"\1\2", origin.removesuffix("/")) for origin in origins)
        if not all(map(_ORIGIN.fullmatch, origins)):
            raise ValueError("name each site as in https://www.example.com, with no path and no *")
        return origins

    @field_validator("event_fields")
    @classmethod
    def _are_fields(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if not set(names) <= OPTIONAL_FIELDS.keys():
            raise ValueError(f"an event's optional fields are {', '.join(OPTIONAL_FIELDS)}")
        return names
