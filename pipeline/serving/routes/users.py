"""The route that stores users' attributes and logins."""

from collections.abc import Mapping, Sequence
from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel, ConfigDict, Field

from pipeline.data.user_updates import as_user_updates
from pipeline.serving.schemas import MAX_ROWS, Id, Strict
from pipeline.serving.service import Service


class User(BaseModel):
    """Any other key is an attribute. One that is left out stays as it is, and null blanks it."""

    model_config = ConfigDict(extra="allow")

    user: Id
    anonymous: Id | None = Field(None, description="The id under which the user was known before a login.")


class UsersRequest(Strict):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"users": [{"user": "example", "country": "DK"}]}]}
    )

    users: list[User] = Field(max_length=MAX_ROWS)


class UsersReceipt(BaseModel):
    accepted: int = Field(description="The users of the batch. All of them are on disk.")


def add_users(app: FastAPI, service: Service) -> None:
    @app.post("/users")
    async def users(request: UsersRequest) -> UsersReceipt:
        """Store users' attributes, and join anonymous ids to them. It counts from the next request on."""
        records = [user.model_dump() for user in request.users]
        await service.written(lambda: post_users(service, records))
        return UsersReceipt(accepted=len(records))


def post_users(service: Service, records: Sequence[Mapping[str, Any]]) -> None:
    """Check and store records as POST /users takes them. Call it on the thread that writes.

    To give a login its own time, pass a `UserUpdate` to `service.feed.post_users`.
    """
    if updates := as_user_updates(records):
        service.feed.post_users(updates)
