"""The route that stores users' attributes and logins."""

from fastapi import FastAPI
from pydantic import BaseModel, ConfigDict, Field

from pipeline.data.user_updates import as_user_updates
from pipeline.serving.openapi import stored_body
from pipeline.serving.schemas import MAX_ROWS, Id, Strict
from pipeline.serving.service import Service


class User(BaseModel):
    """Any other key is an attribute. One that is left out stays as it is, and null blanks it."""

    model_config = ConfigDict(extra="allow")

    user: Id
    anonymous: Id | None = Field(None, description="The id under which the user was known before a login.")


class UsersRequest(Strict):
    model_config = ConfigDict(json_schema_extra={"examples": [{"users": []}]})

    users: list[User] = Field(max_length=MAX_ROWS)


class UsersReceipt(BaseModel):
    accepted: int = Field(description="The users of the batch. All of them are on disk.")


def add_users(app: FastAPI, service: Service) -> None:
    @app.post("/users", openapi_extra=stored_body("users", {"user": "7", "country": "DK"}))
    async def users(request: UsersRequest) -> UsersReceipt:
        """Store users' attributes, and join anonymous ids to them. It counts from the next request on."""

        def post() -> None:
            if updates := as_user_updates([user.model_dump() for user in request.users]):
                service.feed.post_users(updates)
                service.feed.learn_attributes()

        await service.written(post)
        return UsersReceipt(accepted=len(request.users))
