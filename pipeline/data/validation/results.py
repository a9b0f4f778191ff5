"""What validation found."""

from pydantic import BaseModel

from pipeline.data.facts import show_row


class Check(BaseModel):
    name: str
    column: str | None = None
    passed: bool
    waived: bool = False  # it did not hold, but is only a warning or was accepted
    message: str = ""
    examples: list[dict[str, str]] = []

    def describe(self) -> str:
        title = f"{self.name!r}" + (f" on column {self.column!r}" if self.column else "")
        lines = [*self.message.splitlines(), *(f"  {show_row(row)}" for row in self.examples)]
        return f"Check {title} {'was waived' if self.waived else 'failed'}: " + "\n  ".join(lines)


class Validation(BaseModel):
    checks: list[Check]
    drift: dict[str, float] = {}

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)

    @property
    def message(self) -> str:
        """Each failure, with its cause, its cure and example rows."""
        return "\n".join(check.describe() for check in self.checks if not check.passed)

    @property
    def warnings(self) -> list[str]:
        return [check.describe() for check in self.checks if check.waived]
