"""The type of a setting that names a text encoding."""

from typing import Annotated

from pydantic import AfterValidator


def _known(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError:
        raise ValueError("no such encoding; usual ones are utf-8, cp1252, latin-1 and utf-16") from None
    return name


Encoding = Annotated[str, AfterValidator(_known)]
