"""The base of every request, and the description of its options from which the interfaces are built."""

from collections.abc import Iterable, Mapping
from enum import Enum, auto
from inspect import cleandoc
from types import NoneType
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError
from pydantic.fields import FieldInfo

from pipeline.data.attributes import as_context
from pipeline.errors import InputError


class Form(Enum):
    """How an option is written in a flag, a query string or an MLflow parameter."""

    VALUE = auto()  # one text, number or boolean
    IDS = auto()  # several ids
    ID_TABLE = auto()  # the same, but so many that the command line reads them from a file
    LIMITS = auto()  # as in category=2,brand=1
    OBJECT = auto()  # JSON, or as in device=mobile,country=DK
    EVENTS = auto()  # a file on the command line, and JSON in MLflow


class Option(NamedTuple):
    """One field of a request."""

    name: str
    description: str
    default: Any
    form: Form
    type: type  # of a VALUE: bool, int, float or str
    choices: tuple[str, ...]

    @classmethod
    def of(cls, name: str, field: FieldInfo) -> "Option":
        form = next((mark for mark in field.metadata if isinstance(mark, Form)), Form.VALUE)
        declared: Any = field.annotation
        if NoneType in get_args(declared):
            declared = get_args(declared)[0]
        choices = get_args(declared) if get_origin(declared) is Literal else ()
        kind = declared if declared in (bool, int, float) else str
        return cls(name, field.description or "", field.default, form, kind, choices)


class Request(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    subject: ClassVar[str] = ""  # the field that says whom or what the request is about

    @classmethod
    def of(cls, **values: Any) -> Self:
        """Build the request, or raise an InputError that names the bad option. None means the default."""
        if unknown := values.keys() - cls.__pydantic_fields__.keys():
            raise TypeError(f"There is no option {unknown.pop()!r}. They are {', '.join(cls.model_fields)}.")
        try:
            return cls.model_validate({name: value for name, value in values.items() if value is not None})
        except ValidationError as error:
            raise InputError(" ".join(map(_describe, error.errors()))) from None

    @classmethod
    def options(cls) -> list[Option]:
        """Return every field but the subject, which each interface takes in its own way."""
        return [Option.of(name, field) for name, field in cls.model_fields.items() if name != cls.subject]

    @classmethod
    def document(cls, method: Any) -> None:
        """Add the options to the docstring of the method that takes them as keywords."""
        lines = [f"{name}: {field.description}" for name, field in cls.model_fields.items()]
        method.__doc__ = "\n".join([cleandoc(method.__doc__ or ""), "", *lines])


def _describe(problem: Mapping[str, Any]) -> str:
    name = ".".join(map(str, problem["loc"]))
    if problem["type"] == "value_error":
        return f"{name}: " * bool(name) + str(problem["ctx"]["error"])
    rule = problem["msg"].partition(" should ")[2].replace("'", "")
    return f"{name} must {rule}, not {problem['input']!r:.60}."


def as_list(ids: Any) -> list[Any]:
    """Return any collection of ids as a list. A lone id stands for a list of one."""
    if type(ids) is list:
        return ids.copy()
    if getattr(ids, "ndim", 1) > 1:
        raise InputError("Ids must be a list or one column, not a whole table.")
    if hasattr(ids, "tolist"):
        ids = ids.tolist()
    return list(ids) if isinstance(ids, Iterable) and not isinstance(ids, str | bytes) else [ids]


def as_limits(limits: Any) -> Any:
    """Turn text such as category=2,brand=1 into a dictionary, and return anything else as it is."""
    if not isinstance(limits, str):
        return limits
    pairs = [part.rpartition("=") for part in limits.split(",") if part.strip()]
    if not all(column.strip() and most.strip().isdecimal() for column, _, most in pairs):
        raise InputError(f"Give columns and whole numbers, as in NAME=2,OTHER=1, not {limits!r:.60}.")
    return {column.strip(): int(most) for column, _, most in pairs}


def as_object(given: Any) -> Any:
    """Return a context's values, from a dictionary, JSON or text such as device=mobile,country=DK."""
    if isinstance(given, str) and not given.lstrip().startswith("{"):
        pairs = [part.partition("=") for part in given.split(",") if part.strip()]
        if not all(equals for _, equals, _ in pairs):
            raise InputError("Give a JSON object, or names and values as in device=mobile,country=DK.")
        given = {name: value for name, _, value in pairs}
    return None if given is None else as_context(given)


# Each id is checked when the request is answered, as only the model knows how its log spells it.
Ids = Annotated[list[Any], BeforeValidator(as_list), Form.IDS]
OptionalIds = Annotated[list[Any] | None, BeforeValidator(as_list), Form.IDS]
IdTable = Annotated[list[Any] | None, BeforeValidator(as_list), Form.ID_TABLE]
RequestContext = Annotated[dict[str, Any] | None, BeforeValidator(as_object), Form.OBJECT]
