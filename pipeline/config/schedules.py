"""The type of a setting that says when a DAG runs."""

from typing import Annotated

from pydantic import AfterValidator


def _checked(schedule: str) -> str:
    from croniter import croniter

    if not croniter.is_valid(schedule):
        raise ValueError("not a cron expression; '0 3 * * *' means every day at 03:00 UTC")
    return schedule


Cron = Annotated[str, AfterValidator(_checked)]
