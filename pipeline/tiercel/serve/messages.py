"""The bodies of requests and answers, and their limits. OpenAPI is derived from these."""

from typing import Annotated, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, GetPydanticSchema, ValidationError
from pydantic_core import core_schema

from tiercel.errors import InputError

MAX_BODY_BYTES = 4 * 2**20
MAX_K = 1_000
MAX_ID_CHARACTERS = 1_024
MAX_RECENT_ITEMS = 10_000
MAX_LISTED_ITEMS = 100_000
MAX_ROWS = 10_000
MAX_KEYS = 10_000
MAX_ROW_SHAPES = 100


def _explained_as(message: str) -> GetPydanticSchema:
    """One fault for a value of several possible types, in place of a fault for each type."""
    return GetPydanticSchema(
        lambda source, handler: core_schema.custom_error_schema(handler(source), "value", custom_error_message=message)
    )


Id = Annotated[
    Annotated[str, Field(max_length=MAX_ID_CHARACTERS)] | int | Annotated[float, Field(multiple_of=1)],
    _explained_as(f"Input should be a whole number, or text of at most {MAX_ID_CHARACTERS:,} characters"),
]
ItemIds = Annotated[list[Id], Field(max_length=MAX_LISTED_ITEMS, fail_fast=True)]
Scalar = str | int | float | bool | None
Value = Annotated[
    Scalar | Annotated[list[Scalar], Field(fail_fast=True)],
    _explained_as("Input should be text, a finite number, true, false, null, or a list of those"),
]
Key = Annotated[str, Field(max_length=MAX_ID_CHARACTERS)]
Values = Annotated[dict[Key, Value], Field(max_length=MAX_KEYS)]
AnyBody = TypeVar("AnyBody", bound="Body")


class Body(BaseModel):
    """A request's JSON. An unknown key or a value of another type is refused."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    @classmethod
    def parsed(cls: type[AnyBody], content: bytes) -> AnyBody:
        """Whatever its content type says: `curl -d` calls JSON a form."""
        try:
            return cls.model_validate_json(content)
        except ValidationError as failure:
            fault = failure.errors(include_input=False, include_url=False)[0]
            place = ".".join(str(key)[:60] for key in fault["loc"]) or "The body"
            unknown = f"No such key. The keys are {', '.join(cls.model_fields)}"
            raise InputError(f"{place}: {unknown if fault['type'] == 'extra_forbidden' else fault['msg']}.") from None


class ListRequest(Body):
    """What any request for a list of items may say."""

    k: int = Field(10, ge=1, le=MAX_K)
    exclude: ItemIds | None = Field(None, description="Items that never come back.")
    allow: ItemIds | None = Field(None, description="The only items that may come back.")
    where: Annotated[list[Values | Key], Field(max_length=MAX_KEYS, fail_fast=True)] | None = Field(
        None, description='Conditions on item columns, such as {"column": "price", "below": 50} or "price<50".'
    )
    at_most: Annotated[dict[Key, int], Field(max_length=MAX_KEYS)] | None = Field(
        None, description="For an item column, the most items that may share one of its values."
    )


class RecommendRequest(ListRequest):
    """A known user, a description of a new one, or both."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"user_id": "7", "k": 10}]})

    user_id: Id | None = Field(None, description="May be left out for a new user.")
    recent_items: Annotated[list[Id], Field(max_length=MAX_RECENT_ITEMS, fail_fast=True)] | None = Field(
        None, description="Items that the user liked since training, oldest first."
    )
    features: Values | None = Field(None, description="Raw user features, by their columns' names.")
    include_seen: bool | None = Field(None, description="By default, as in the job.")
    only_seen: bool = Field(False, description="Whether the list holds only items that the user has met.")
    context: Values | None = Field(None, description="Raw features of the moment, or its time, for the ranker.")
    explain: bool = Field(False, description="Whether each item says what raised its score most.")

    @property
    def is_plain(self) -> bool:
        """Whether it says nothing but the user, `k` and perhaps `include_seen`."""
        more = self.features, self.recent_items, self.exclude, self.where, self.at_most, self.context
        return not (any(more) or self.explain or self.only_seen) and self.allow is None


class TogetherRequest(ListRequest):
    """The basket to complete."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"item_ids": ["42", "7"], "k": 5}]})

    item_ids: Annotated[list[Id], Field(max_length=MAX_RECENT_ITEMS, fail_fast=True)]


class SimilarRequest(ListRequest):
    """The item whose neighbours are wanted."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"item_id": "42", "k": 10}]})

    item_id: Id


class ScoreRequest(Body):
    """Events to score."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"rows": [{"user_id": "7", "item_id": "42"}]}]})

    rows: list[Values] = Field(max_length=MAX_ROWS, fail_fast=True, description="Raw events, by their columns' names.")


class EventsRequest(Body):
    """Things that users did."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"events": [{"user_id": "7", "item_id": "42"}]}]})

    events: list[Values] = Field(
        max_length=MAX_ROWS, fail_fast=True, description="The job's columns, and perhaps `event_id` and `request_id`."
    )


class ItemsRequest(Body):
    """New items, and changes to known ones."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"items": [{"item_id": "42", "stock": 0}]}]})

    items: list[Values] = Field(max_length=MAX_ROWS, fail_fast=True, description="An id, and the columns that change.")


class Answer(BaseModel):
    """What any answer may have."""

    warnings: list[str] = Field([], description="Left out where there are none.")


class Item(BaseModel):
    """One place in a list."""

    item_id: str
    score: float
    because: str | None = Field(None, description="Only with `explain`.")


class Items(Answer):
    """A list, best first."""

    items: list[Item]
    request_id: str = Field(description="Send it with the events that the list leads to.")
    bundle: str = Field(description="A digest of the bundle that made the list.")


class Recommendations(Items):
    """A user's list, and whether it was made for them."""

    source: Literal["personal", "popular"]


class Scores(Answer):
    """The ranker's predictions."""

    scores: list[float] = Field(description="For the first label, in the rows' order.")
    other_scores: dict[str, list[float]] = Field(description="For each further label, by its name.")
    objectives: list[float] | None = Field(None, description="Each row's objective, if the job has any.")


class Stored(Answer):
    """What a write did."""

    stored: int
    duplicates: int = Field(0, description="Events whose `event_id` was there already.")


class Deleted(Answer):
    """How many rows of a user each table lost."""

    events: int
    impressions: int


class Health(Answer):
    """The server's state."""

    status: Literal["ok"]
    bundle: str = Field(description="A digest of the bundle that is being served.")
    swap_refused: bool = Field(description="Whether the folder now holds something else that could not be loaded.")
    database: Literal["ok", "away"] | None = Field(None, description="Only with `--database`.")


class Problem(BaseModel):
    """Why a request was refused."""

    detail: str
