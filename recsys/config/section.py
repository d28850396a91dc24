"""What every group of settings shares: strict checking, and a role for each key."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

_PACKAGE = Path(__file__).resolve().parents[1]
# Inside the package in a wheel, beside it in a checkout.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"


class Section(BaseModel):
    """Frozen settings that refuse unknown keys and convert no types. Keys without a default get theirs in conf/."""

    model_config = ConfigDict(strict=True, frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


def mathematics(description: str, **options: Any) -> Any:
    """Marks a key that changes the weights."""
    return Field(description=description, json_schema_extra={"role": "mathematics"}, **options)


def limit(description: str, **options: Any) -> Any:
    """Marks a key that decides when a run stops."""
    return Field(description=description, json_schema_extra={"role": "limit"}, **options)


def execution(description: str, **options: Any) -> Any:
    """Marks a key that changes only how a run is carried out or recorded."""
    return Field(description=description, json_schema_extra={"role": "execution"}, **options)


def flatten(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yields nested settings by their dotted keys."""
    for key, value in values.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _whole(value: object) -> object:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _several(value: object) -> object:
    return tuple(value) if isinstance(value, list | tuple) else (value,)


Whole = BeforeValidator(_whole)  # 1e6 is a fine way to write a count
OneOrMore = BeforeValidator(_several)

Count = Annotated[int, Field(ge=1, lt=2**63), Whole]
CountOrZero = Annotated[int, Field(ge=0, lt=2**63), Whole]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Text = Annotated[str, Field(min_length=1)]
