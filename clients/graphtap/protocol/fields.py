"""The types of the fields that requests share, and the base of their models."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Discriminator, Field, Tag

from graphtap.protocol.text import ColumnField

Name = Annotated[str, Field(min_length=1, max_length=256)]
Count = Annotated[int, Field(ge=0, lt=2**39)]
Positive = Annotated[int, Field(ge=1, lt=2**39)]
RandomSeed = Annotated[int, Field(ge=0, lt=2**64)]
Span = Annotated[int, Field(ge=0)] | Annotated[float, Field(ge=0, allow_inf_nan=False)]
Chance = Annotated[float, Field(ge=0, lt=1)]
Bias = Annotated[float, Field(ge=1e-9, le=1e9)]
ColumnsField = dict[Name, ColumnField]
FloatType = Literal["float16", "bfloat16", "float32", "float64"]

# Tags choose a union's branch, so that an error speaks of that branch alone.
PLAIN, KEYED = "<plain>", "<keyed>"


def _is_dict(value: Any) -> bool:
    return isinstance(value, dict)


def is_list(value: Any) -> bool:
    return isinstance(value, list)


def either(plain: Any, keyed: Any, is_keyed: Callable[[Any], bool] = _is_dict) -> Any:
    """A field that is read as one or the other, by the look of its value."""
    choice = Discriminator(lambda value: KEYED if is_keyed(value) else PLAIN)
    return Annotated[Annotated[plain, Tag(PLAIN)] | Annotated[keyed, Tag(KEYED)], choice]


class Model(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", defer_build=True)


class Duration(Model):
    seconds: Span = Field(description="The length of time, for a column of dates.")
