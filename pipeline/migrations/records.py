"""The types of the `format` field in JSON records whose later formats only added or dropped optional fields.

A record of an earlier format is read as a current one in which those fields have their defaults.
"""

from typing import Annotated, Literal

from pydantic import BeforeValidator


def _upgrading(*earlier: int, to: int) -> BeforeValidator:
    return BeforeValidator(lambda version: to if version in earlier else version)


# Format 2 added `conditions`, and format 3 the time in `posted`.
OriginFormat = Annotated[Literal[3], _upgrading(1, 2, to=3)]
# Format 3 added each champion's `baseline`, and the time in `posted`. Format 4 added `edition`.
PlanFormat = Annotated[Literal[4], _upgrading(2, 3, to=4)]
# Format 2 left the catalogue and the rules to a record of their own. See `snapshots.accepted_shop`.
AcceptedFormat = Annotated[Literal[2], _upgrading(1, to=2)]
# Format 2 added each decision's `baseline`, and format 3 its `is_challenger`.
DecisionsFormat = Annotated[Literal[3], _upgrading(1, 2, to=3)]
