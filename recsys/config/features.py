"""Settings of how one column is encoded. `data` holds those of all columns, and `data.features` the exceptions."""

import itertools
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from recsys.config.model import MAX_EMBEDDING_DIM
from recsys.config.section import Count, OneOrMore, Section, Text, mathematics

MAX_BAG_LENGTH = 65536
MAX_BUCKETS = 65536

IdKind = Literal["hash", "vocabulary", "raw", "rows"]
Transform = Literal["none", "log1p", "log_plus_3", "log_plus_3_missing_0", "log_plus_4", "log_from_min"]


def _as_text(value: object) -> object:
    """YAML reads a column called 2019, or a label written true, as something other than text."""
    return str(value) if isinstance(value, int | float) else value


def _ascending(values: tuple[float, ...]) -> tuple[float, ...]:
    if any(a >= b for a, b in itertools.pairwise(values)):
        raise ValueError(f"the boundaries of buckets must ascend, got {list(values)}")
    return values


def _if_given(description: str) -> Any:
    """Marks a key that is not written where it is null, since sweeps and caches are named by what is written."""
    return mathematics(description, exclude_if=lambda value: value is None)


Name = Annotated[Text, BeforeValidator(_as_text)]
Names = Annotated[tuple[Name, ...], OneOrMore]
TableSize = Annotated[Count, Field(lt=2**31 - 2)]
BagLength = Annotated[Count, Field(le=MAX_BAG_LENGTH)]
Buckets = Annotated[Count, Field(ge=2, le=MAX_BUCKETS)]
Pieces = Annotated[Count, Field(le=1024)]
Boundaries = Annotated[tuple[float, ...], Field(min_length=1), OneOrMore, AfterValidator(_ascending)]


class FeatureSettings(Section):
    """A key that is null follows the one of the same name in `data`."""

    encoding: Annotated[IdKind | None, mathematics("How an id finds its row.")] = None
    hash_buckets: Annotated[TableSize | None, mathematics("With `hash`: rows, besides that for missing ids.")] = None
    min_count: Annotated[Count | None, mathematics("With `vocabulary`: rarer ids count as unseen.")] = None
    max_vocabulary_size: Annotated[TableSize | None, mathematics("With `vocabulary`: ids kept.")] = None
    missing_values: Annotated[Names | None, _if_given("Text that means the same as an empty field.")] = None
    separator: Annotated[Text | None, mathematics("Splits the text into a bag of ids.")] = None
    keep_first: Annotated[BagLength | None, mathematics("Cuts a bag to this many ids; null: none is cut.")] = None
    keep_last: Annotated[BagLength | None, _if_given("Cuts a bag to this many ids, from its end.")] = None
    shares: Annotated[Name | None, _if_given("The feature whose vocabulary and table this one has.")] = None
    embedding_dim: Annotated[
        Annotated[Count, Field(le=MAX_EMBEDDING_DIM)] | None, _if_given("Width of its table; null: the model's.")
    ] = None
    dense_transform: Annotated[Transform | None, mathematics("What is done to a number.")] = None
    standardize: Annotated[bool | None, mathematics("Then shift and scale it to mean 0 and deviation 1.")] = None
    buckets: Annotated[Buckets | None, mathematics("Makes it a category: one of this many quantiles.")] = None
    pieces: Annotated[Pieces | None, _if_given("Encodes it in this many linear pieces, by quantiles.")] = None
    boundaries: Annotated[Boundaries | None, mathematics("Makes it a category: buckets start at these values.")] = None


OF_TABLES = frozenset({"encoding", "hash_buckets", "min_count", "max_vocabulary_size", "embedding_dim"})
OF_IDS = OF_TABLES - {"embedding_dim"} | {"separator", "keep_first", "keep_last", "shares"}
OF_NUMBERS = frozenset(FeatureSettings.model_fields) - OF_IDS - {"missing_values", "embedding_dim"}
