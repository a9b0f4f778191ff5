"""What validation found."""

from pydantic import BaseModel

from pipeline.data.facts import is_personal, show_row, without_users


class Check(BaseModel):
    name: str
    column: str | None = None
    passed: bool
    waived: bool = False  # it did not hold, but is only a warning or was accepted
    message: str = ""
    examples: list[dict[str, str]] = []

    def without_users(self) -> "Check":
        """Return the check as logs and reports may hold it. Only its examples can name a user."""
        return self.model_copy(update={"examples": without_users(self.examples)})

    def describe(self) -> str:
        title = f"{self.name!r}" + (f" on column {self.column!r}" if self.column else "")
        lines = [*self.message.splitlines(), *(f"  {show_row(row)}" for row in self.examples)]
        return f"Check {title} {'was waived' if self.waived else 'failed'}: " + "\n  ".join(lines)


class Validation(BaseModel):
    checks: list[Check]
    drift: dict[str, float] = {}

    def without_users(self) -> "Validation":
        """Return the results as logs and reports may hold them."""
        return self.model_copy(update={"checks": [check.without_users() for check in self.checks]})

    @property
    def users_rows(self) -> list[dict[str, str]]:
        """The examples that `without_users` cuts, each with its check's name."""
        rows = ((check.name, row) for check in self.checks for row in check.examples)
        return [{"check": name, **row} for name, row in rows if is_personal(row)]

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
