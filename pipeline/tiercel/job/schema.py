"""Every key of the job file. `None` means that the value is derived from the data."""

import difflib
import re
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveFloat,
    PositiveInt,
    PrivateAttr,
    model_validator,
)

from tiercel.job.model_specs import models_for, spec_of
from tiercel.job.periods import duration, period, share_or_period
from tiercel.job.shorthand import (
    aggregates_shorthand,
    as_list,
    column_options,
    column_shorthand,
    expand_names,
    history_shorthand,
    key_pairs,
    number_or_date,
)

Share = Annotated[float, Field(ge=0, lt=1)]
Layers = Annotated[list[PositiveInt], Field(min_length=1)]
Scalar = bool | int | float | str
Bound = Annotated[float | str, BeforeValidator(number_or_date)]
Period = Annotated[str, BeforeValidator(period)]
Duration = Annotated[str, BeforeValidator(duration)]
SplitSize = Annotated[float | str, BeforeValidator(share_or_period)]
POSITION = "_position"  # as `events.time`: the place of an event in its unfolded list
_RESERVED = re.compile(
    r"_(id|title|seen|truth|repeat|weight|pair_weight|liked|chosen|user_num|item_num|session|(event|label_weight)_\w+)"
)


def is_reserved(name: str) -> bool:
    """Whether the processed data has a column of this name for its own bookkeeping."""
    return _RESERVED.fullmatch(name) is not None


def plain_type(name: str) -> str:
    """`Purchase` and ` purchase` are one event type."""
    return name.strip().casefold()


def _model_among(section: str) -> Any:
    """Checks a `model`: one that is registered for the `section`, or the place of a user's function."""

    def checked(model: str) -> str:
        names = models_for(section)
        if model not in names and not re.fullmatch(r"[^\W\d][\w.]*:[^\W\d]\w*", model):
            nearest = difflib.get_close_matches(model, names, n=1, cutoff=0)[0]
            raise ValueError(
                f"expected {', '.join(names)} or package.module:function, got {model[:80]!r}. Did you mean `{nearest}`?"
            )
        return model

    return AfterValidator(checked)


class Section(BaseModel):
    """A map in the job file. An unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, values: Any) -> Any:
        """A key that is null counts as left out."""
        if not isinstance(values, dict):
            return values
        return {key: value for key, value in values.items() if value is not None or key not in cls.model_fields}


class Categorical(Section):
    """How a column of ids gets its vocabulary."""

    min_count: PositiveInt = 1
    max_size: PositiveInt | None = None
    hash_buckets: PositiveInt | None = None
    vocabulary: str | None = None


class MultiHot(Categorical):
    """A list of ids in each row."""

    separator: Annotated[str, Field(min_length=1)] | None = None
    max_length: Annotated[int, Field(ge=1, le=10_000)] | None = None
    keep: Literal["first", "last"] = "first"


class Numeric(Section):
    """How a number is filled and scaled."""

    transform: Literal["standard", "log", "quantiles"] = "standard"
    fill: float | Literal["mean", "median"] = 0.0


class Vector(Section):
    """A list of numbers of one length, such as a pretrained embedding."""

    separator: Annotated[str, Field(min_length=1)] | None = None


class Text(Section):
    """Free text. Its words are learnt or, with an `encoder`, a pretrained model turns it into a vector."""

    encoder: Annotated[str, Field(min_length=1)] | None = None


class Csv(Section):
    """The layout of delimited text, where detection cannot tell."""

    delimiter: Annotated[str, Field(min_length=1)] | None = None
    columns: Annotated[list[str], BeforeValidator(expand_names)] | None = None
    encoding: str | None = None
    quote: Annotated[str, Field(max_length=1)] | None = None
    decimal: Literal[".", ","] | None = None
    skip_rows: Annotated[int, Field(ge=0)] | None = None
    nulls: list[str] | None = None


class SplitPaths(Section):
    """Events that come already split."""

    train: str
    valid: str | None = None
    test: str | None = None


class Table(Section):
    """How a table is read, and the features that it holds."""

    format: (
        Literal["csv", "jsonl", "parquet", "orc", "avro", "arrow", "delta", "tfrecord", "merlin", "excel"] | None
    ) = None
    database: Annotated[str, Field(min_length=1)] | None = None
    query: Annotated[str, Field(min_length=1)] | None = None
    query_folder: str | None = None
    sheet: str | None = None
    csv: Csv = Csv()
    max_bad_rows: Annotated[int, Field(ge=0)] = 0
    categorical: Annotated[dict[str, Categorical], BeforeValidator(column_options)] = {}
    numeric: Annotated[dict[str, Numeric], BeforeValidator(column_options)] = {}
    multi_hot: Annotated[dict[str, MultiHot], BeforeValidator(column_options)] = {}
    vector: Annotated[dict[str, Vector], BeforeValidator(column_options)] = {}
    _view: str = PrivateAttr("events")
    _ids: tuple[str, ...] = PrivateAttr(())

    @property
    def view(self) -> str:
        """What a query calls the table's files: the name of its section in the job."""
        return self._view

    @property
    def id_columns(self) -> list[str]:
        """The columns that the job reads as ids or categories."""
        return [*self._ids, *self.categorical, *self.multi_hot]

    @property
    def declared_columns(self) -> list[str]:
        """Some columns that its files should have."""
        return [*self.categorical, *self.numeric, *self.multi_hot, *self.vector]


class Time(Section):
    """The events' time, and how it is spelt."""

    column: str
    unit: Literal["s", "ms", "us", "ns"] | None = None
    format: str | None = None
    day_first: bool | None = None
    outliers: Literal["drop", "keep"] = "drop"


class Label(Section):
    """A column that the models learn to predict."""

    column: str
    at_least: float | None = None
    kind: Literal["binary", "regression"] = "binary"
    name: str | None = None
    weight: PositiveFloat = 1.0
    one_of: Annotated[list[Scalar], BeforeValidator(as_list), Field(min_length=1)] | None = None

    @property
    def output(self) -> str:
        """The label's column in the processed data, and its name in results."""
        name = self.name or self.column
        return f"label{name}" if is_reserved(name) else name


class Condition(Section):
    """Rows are kept where every given test holds."""

    column: str
    above: Bound | None = None
    at_least: Bound | None = None
    below: Bound | None = None
    at_most: Bound | None = None
    one_of: Annotated[list[Scalar], BeforeValidator(as_list)] | None = None
    none_of: Annotated[list[Scalar], BeforeValidator(as_list)] | None = None


class Unfold(Section):
    """A list column that holds one event for each of its elements."""

    column: str
    separator: Annotated[str, Field(min_length=1)] | None = None


class EventTypes(Section):
    """The column that says what happened, how much each event type teaches, and which types are judged."""

    column: str
    weights: Annotated[dict[str, Annotated[float, Field(ge=0, le=1e9)]], Field(min_length=1)] | None = None
    target: Annotated[list[str], BeforeValidator(as_list), Field(min_length=1)] | None = None

    @property
    def targets(self) -> list[str] | None:
        """None if every type is one."""
        return self.target or (self.weights and [name for name, weight in self.weights.items() if weight]) or None


class Weight(Section):
    """A column that says how much each event teaches."""

    column: str
    transform: Literal["none", "log"] = "none"


class Dated(Table):
    """A table beside the events, whose rows may each hold for a period."""

    path: str | None = None
    valid_from: Annotated[Time, BeforeValidator(column_shorthand)] | None = None
    valid_to: Annotated[Time, BeforeValidator(column_shorthand)] | None = None

    @property
    def has_table(self) -> bool:
        """Without one, the features of users or items are columns of the events."""
        return bool(self.location)

    @property
    def location(self) -> str:
        """Where the table is read from."""
        return self.database or self.path or ""


class Join(Dated):
    """A further table of features. `keys` maps its columns to those of the events that they have to equal."""

    keys: Annotated[dict[str, str], BeforeValidator(key_pairs), Field(min_length=1)]


class Aggregate(Section):
    """A count, a sum or a mean over the earlier events that have the same keys, for each of some windows."""

    by: Annotated[list[str], BeforeValidator(expand_names), Field(min_length=1)]
    windows: Annotated[list[Duration], BeforeValidator(as_list), Field(min_length=1)]
    sum: str | None = None
    mean: str | None = None
    where: Annotated[list[Condition], BeforeValidator(as_list)] = []
    delay: Duration | None = None
    tables: dict[str, str] = {}

    @property
    def amount(self) -> str | None:
        """The column that it adds up."""
        return self.sum or self.mean

    @property
    def columns(self) -> list[str]:
        """All that it reads."""
        return [*self.by, *filter(None, [self.amount]), *(test.column for test in self.where)]

    def table_of(self, column: str | None) -> str:
        """Preprocessing fills in `tables`."""
        return self.tables.get(column or "", "events")


class Events(Table):
    """The log."""

    path: str | SplitPaths | None = None
    time: Annotated[Time, BeforeValidator(column_shorthand)] | None = None
    label: Annotated[list[Annotated[Label, BeforeValidator(column_shorthand)]], BeforeValidator(as_list)] = []
    where: Annotated[list[Condition], BeforeValidator(as_list)] = []
    drop_repeats: bool = False
    unfold: Annotated[Unfold, BeforeValidator(column_shorthand)] | None = None
    window: Period | None = None
    type: Annotated[EventTypes, BeforeValidator(column_shorthand)] | None = None
    weight: Annotated[Weight, BeforeValidator(column_shorthand)] | None = None
    session: str | None = None
    aggregates: Annotated[dict[str, Aggregate], BeforeValidator(aggregates_shorthand)] | None = None
    joins: dict[str, Join] = {}

    @property
    def location(self) -> str | SplitPaths:
        """Where the events are read from."""
        return self.database or self.path or ""

    @property
    def declared_columns(self) -> list[str]:
        return [*super().declared_columns, *(part.column for part in (self.unfold, self.time, *self.label) if part)]

    @property
    def is_weighted(self) -> bool:
        """Whether some events teach more than others."""
        return bool(self.type or self.weight)

    @property
    def drops_time_outliers(self) -> bool:
        """Whether an event is set aside if its time is far from all the others."""
        return self.time is not None and self.time.column != POSITION and self.time.outliers == "drop"


class Long(Section):
    """A table with several rows for each id: one for each property, or for each element of a list."""

    value: str
    key: str | None = None


class Entity(Dated):
    """What users and items have in common."""

    id: str
    event_column: str | None = None
    min_events: PositiveInt = 1
    long: Long | None = None
    text: Annotated[dict[str, Text], BeforeValidator(column_options)] = {}

    @property
    def declared_columns(self) -> list[str]:
        return [*super().declared_columns, self.id]

    @property
    def id_in_events(self) -> str:
        """The events' column for this id."""
        return self.event_column or self.id


class History(Section):
    """`last: 0`, or `history: false`, turns the history off."""

    last: Annotated[int, Field(ge=0, le=10_000)] = 50


class Users(Entity):
    """The users' id, table and features."""

    history: Annotated[History, BeforeValidator(history_shorthand)] | None = None


class Items(Entity):
    """The items' id, table and features."""

    title: str | None = None
    partial: bool | None = None  # None is false, unless the table lacks the items of most events: that is refused
    attributes: Annotated[list[str], BeforeValidator(expand_names)] = []
    available: Annotated[list[Condition], BeforeValidator(as_list)] = []

    @property
    def table_is_catalogue(self) -> bool:
        """Whether lists hold only the items that the item table has."""
        return self.has_table and not self.partial


class Split(Section):
    """Which events are held out."""

    by: Literal["time", "user_time", "row_order", "random"] | None = None
    valid: SplitSize = 0.1
    test: SplitSize = 0.1

    @property
    def by_calendar(self) -> bool:
        """Whether either size is a duration or a date, and not a share."""
        return isinstance(self.valid, str) or isinstance(self.test, str)


class Parts(Section):
    """The Parquet files that training reads."""

    count: PositiveInt | None = None
    row_group_size: PositiveInt | None = None


class ModelSection(Section):
    """The settings that every model has."""

    embedding_dim: PositiveInt | None = None
    batch_size: PositiveInt | None = None
    epochs: PositiveInt | None = None
    patience: PositiveInt | None = None
    learning_rate: PositiveFloat | None = None
    dropout: Share | None = None
    optimizer: Literal["adagrad", "adam", "sgd"] | None = None


class LossWeights(Section):
    """The joint model's two losses."""

    retrieval: PositiveFloat = 1.0
    label: PositiveFloat = 1.0


class Signals(Section):
    """What may be blended with the model's scores. Each is used where it applies, if it helps on validation."""

    sequence: bool = True
    next_item: bool = True
    item_to_item: bool = True
    repeats: bool = True
    popularity: bool = True
    trend: bool = True


class SequenceEncoder(Section):
    """The transformer over a user's history."""

    embedding_dim: PositiveInt | None = None
    layers: Annotated[int, Field(ge=1, le=24)] | None = None
    length: Annotated[int, Field(ge=2, le=1_000)] | None = None
    batch_size: PositiveInt | None = None
    epochs: PositiveInt | None = None
    patience: PositiveInt | None = None
    learning_rate: PositiveFloat | None = None
    dropout: Share | None = None
    negatives: PositiveInt | None = None


class Retrieval(ModelSection):
    """The model that picks items for a user."""

    model: Annotated[str, _model_among("retrieval")] = "two_tower"
    temperature: PositiveFloat | None = None
    negatives: Annotated[int, Field(ge=0)] | None = None
    loss_weights: LossWeights = LossWeights()
    include_seen: bool = False
    rerank: Literal["auto"] | bool = "auto"
    index: Literal["exact", "faiss"] = "exact"
    signals: Signals = Signals()
    sequence: SequenceEncoder = SequenceEncoder()
    catch_up: bool = True


class Ranking(ModelSection):
    """The model that scores an event."""

    model: Annotated[str, _model_among("ranking")] = "dlrm"
    bottom: Layers | None = None
    top: Layers | None = None
    cross_layers: PositiveInt | None = None
    deep: Layers | None = None
    calibrate: bool = True
    sample_weight: str | None = None
    position: str | None = None
    objectives: Annotated[dict[str, float], Field(min_length=1)] | None = None
    catch_up: bool = True


class Training(Section):
    """How both models are trained."""

    framework: Literal["tensorflow", "torch"] | None = None
    stall_seconds: PositiveFloat = 300.0
    checkpoint_seconds: PositiveFloat = 300.0
    mixed_precision: bool = False
    shard_embeddings: Literal["auto"] | bool = "auto"
    warm_start: str | None = None


class Job(Section):
    """One run. After `load_job`, local paths are absolute."""

    version: Literal[1]
    events: Events
    users: Users | None = None
    items: Items | None = None
    split: Split = Split()
    parts: Parts = Parts()
    retrieval: Retrieval | None = None
    ranking: Ranking | None = None
    training: Training = Training()
    refit: bool = False
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0

    @model_validator(mode="after")
    def _name_the_tables(self) -> "Job":
        entities = {name: own for name, own in (("users", self.users), ("items", self.items)) if own}
        ids = [name for own in entities.values() for name in (own.id, own.id_in_events)]
        ids += [name for join in self.events.joins.values() for pair in join.keys.items() for name in pair]
        for name, table in {**self.events.joins, **entities, "events": self.events}.items():
            if table.query:
                table._view, table._ids = name, (*ids, *filter(None, [self.events.session]))
        return self

    @property
    def split_by(self) -> str:
        """`given` when the events come already split."""
        if isinstance(self.events.path, SplitPaths):
            return "given"
        return self.split.by or ("time" if self.events.time else "random")

    @property
    def positive_label(self) -> Label | None:
        """The first binary label. It says which events are positive; without one, all are."""
        return next((label for label in self.events.label if label.kind == "binary"), None)

    @property
    def liking_label(self) -> Label | None:
        """The label that an event needs in order to teach retrieval. One made from types yields to their weights."""
        label, types = self.positive_label, self.events.type
        return None if label and types and label.column == types.column else label

    @property
    def sessions_are_users(self) -> bool:
        """Whether nothing links one session to another."""
        return self.users is not None and self.users.id_in_events == self.events.session

    @property
    def ranks_candidates(self) -> bool:
        """Whether the ranker, for want of a label, learns from retrieved items that were not chosen."""
        return self.ranking is not None and not self.events.label

    @property
    def predicts_labels(self) -> bool:
        """Whether some model learns the labels. Otherwise they only say which events are positive."""
        return self.ranking is not None or (
            self.retrieval is not None and spec_of(self.retrieval.model).predicts_labels
        )

    @property
    def objectives(self) -> dict[str, float]:
        """`ranking.objectives`, by each label's `output`."""
        given = (self.ranking and self.ranking.objectives) or {}
        return {own.output: given[name] for own in self.events.label if (name := own.name or own.column) in given}

    def data_settings(self) -> dict[str, Any]:
        """All that preprocessing depends on, so that a new learning rate reuses its output.

        Defaults are left out, so that a key which a later release adds changes nothing for a job without it.
        """
        settings = self.model_dump(mode="json", exclude={"retrieval", "ranking", "training"}, exclude_defaults=True)
        columns = self.ranking and self.ranking.model_dump(include={"sample_weight", "position"}, exclude_none=True)
        return {**settings, "retrieval": self.retrieval is not None, "ranking": columns or self.ranking is not None}
