import json

import pytest

from tiercel.errors import InputError
from tiercel.features.registry import model_inputs
from tiercel.job.loading import _sections_in, load_job
from tiercel.job.redaction import public_job
from tiercel.job.schema import Job

JOB = """\
version: 1
events:
  path: data/ratings.csv
  time: timestamp
  label: {column: rating, at_least: 4}
users:
  id: user
items:
  id: item
  path: data/items.csv
  multi_hot: {genres: {separator: "|"}}
split: {by: time}
retrieval: {model: two_tower}
ranking: {model: dlrm}
"""


@pytest.fixture
def load(tmp_path):
    def load(*overrides, text=JOB):
        (tmp_path / "job.yaml").write_text(text)
        return load_job(tmp_path / "job.yaml", overrides)

    return load


def test_paths_are_relative_to_the_job_file(load, tmp_path):
    assert load().events.path == str(tmp_path / "data" / "ratings.csv")
    assert load("events.path={train: a, test: s3://bucket/b}", "split={}").events.path.test == "s3://bucket/b"


def test_ranges_expand_in_lists_maps_and_headers(load):
    job = load(
        "events.numeric={I1..I3: {transform: log}}", "events.categorical=[f08..f10, x]", "events.csv.columns=[a1..a2]"
    )
    assert {name: options.transform for name, options in job.events.numeric.items()} == dict.fromkeys(
        ["I1", "I2", "I3"], "log"
    )
    assert list(job.events.categorical) == ["f08", "f09", "f10", "x"]
    assert job.events.csv.columns == ["a1", "a2"]


def test_scalars_are_read_as_written(load):
    job = load("ranking.learning_rate=1e-3", "events.where={column: no, one_of: [007, NO, 7]}")
    assert job.ranking.learning_rate == 0.001
    assert (job.events.where[0].column, job.events.where[0].one_of) == ("no", ["007", "NO", 7])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("  time:", "  tmie:", r"line 4: unknown key `events.tmie`. Did you mean `time`\?"),
        (
            "separator",
            "seperator",
            r"line 11: unknown key `items.multi_hot.genres.seperator`. Did you mean `separator`",
        ),
        ("at_least", "atleast", r"line 5: unknown key .*atleast`. Did you mean `at_least`"),
        ("  id: user", "  idd: user", r"line 7: unknown key `users.idd`. Did you mean `id`"),
        ("path: data/ratings.csv", "path: {train: a, vaild: b}", r"line 3: .*Did you mean `valid`"),
        ("split:", "ranking: {}\nsplit:", r"line 15: `ranking` repeats line 12"),
        ("dlrm", "dlmr", r"line 14: `ranking.model`: expected dlrm, dcn, .* got 'dlmr'. Did you mean `dlrm`"),
        ("dlrm", "dlrm, epochs: 0", r"line 14: `ranking.epochs` should be greater than 0"),
        ("dlrm", "dlrm, deep: [8]", r"line 14: `deep` is unused by dlrm"),
        ("dlrm", "dlrm, bottom: [8], embedding_dim: 4", r"line 14: `bottom` must end with"),
        ("  time: timestamp\n", "", r"line 11: a split by time needs `time"),
        ("  id: user", "  id: user\n  numeric: [rating]", r"line 8: rating is the label's column"),
        ("  id: user", "  id: user\n  categorical: [a]\n  numeric: [a]", r"line 9: a is declared twice"),
        ('{separator: "|"}', "{vocabulary: itme}", r"line 11: no id .* itme. Did you mean `item`"),
        ("{by: time}", "{valid: 0.5, test: 0.5}", r"line 12: .*no rows to train on"),
        ("{by: time}", "{by: time", r"line 13: not valid YAML"),
        ("  time:", "  where: {column: t, above: 31/01/2020}\n  time:", r"line 4: .*expected a number, or a date"),
        ("  time:", "  where: {column: t, above: 2020-02-30}\n  time:", r"line 4: .*expected a number, or a date"),
        ("  time:", "  numeric: [C1..C1000]\n  time:", r"1,001 features; the limit is 1,000"),
        ("time: timestamp", "time: _position", r"line 4: .*add `unfold"),
        ("  id: user", "  id: user\n  long: {value: v}", r"line 8: `long` is unused"),
        ("  id: item", "  id: item\n  long: {key: genres, value: v}", r"line 10: genres cannot be a feature"),
        ("  id: item", "  id: item\n  long: {value: v}\n  numeric: [v]", r"line 10: .*declare it under `multi_hot`"),
        ("version: 1\n", "", r"`version` is missing"),
    ],
)
def test_a_mistake_is_given_with_its_line_and_remedy(load, old, new, message):
    with pytest.raises(InputError, match=r"job\.yaml.*" + message):
        load(text=JOB.replace(old, new))


def test_a_mistake_in_an_override_names_the_override(load):
    with pytest.raises(InputError, match=r"--set ranking.epoch: .*Did you mean `epochs`"):
        load("ranking.epoch=3")


@pytest.mark.parametrize(
    "text",
    [
        "a: " + "[" * 100_000,
        "# " + "x" * 1_000_001,
        "a: &a [*a]",
        "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 12)),
        JOB.replace("  time:", "  numeric: [C1..C999999999]\n  time:"),
    ],
    ids=["nesting", "size", "cycle", "aliases", "range"],
)
def test_a_job_past_the_limits_is_refused(load, text):
    with pytest.raises(InputError, match=r"over|at most"):
        load(text=text)


def test_a_column_of_two_tables_gets_two_names(load):
    job = load("users.categorical=[country]", "items.categorical=[country]")
    assert {"users_country", "items_country"} < {feature.name for feature in model_inputs(job)}


def test_only_data_settings_decide_whether_processed_data_is_reused(load):
    assert load("ranking.learning_rate=0.5").data_settings() == load().data_settings()
    assert load("split.valid=0.2").data_settings() != load().data_settings()


def test_the_stored_job_has_no_credentials_and_loads_again(load):
    stored = public_job(load("events.path=s3://KEY:se/cret@bucket/events?token=abc"))
    assert stored["events"]["path"] == "s3://bucket/events"
    assert model_inputs(Job.model_validate(json.loads(json.dumps(stored)))) == model_inputs(load())


def test_an_azure_container_is_no_credential(load):
    url = "abfss://logs@shop.dfs.core.windows.net/events"
    assert public_job(load(f"events.path={url}?sig=secret"))["events"]["path"] == url
    assert "secret" not in str(public_job(load("events.path=abfss://user:secret@shop/events")))


def test_a_job_without_a_time_may_set_the_length_of_its_history(load):
    job = load("events.time=null", "split={}", "users.history.last=20")
    assert [feature.options.max_length for feature in model_inputs(job) if feature.role == "history"] == [20]


def test_a_bound_dumps_as_a_float_or_as_a_date(load):
    job = load("events.where={column: t, above: 3, below: '4', at_least: 2020-01-31, at_most: 2020-02-01 08:00}")
    stored = public_job(job)
    bounds = [stored["events"]["where"][0][key] for key in ("above", "below", "at_least", "at_most")]
    assert json.dumps(bounds) == '[3.0, 4.0, "2020-01-31", "2020-02-01T08:00:00"]'
    assert Job.model_validate(stored).events.where == job.events.where


def optional_keys(section=Job, above=()):
    for name, field in section.model_fields.items():
        if not field.is_required():
            yield ".".join([*above, name])
        inner = next(_sections_in(field.annotation), None)
        if inner and name in (*Job.model_fields, "csv", "sequence", "signals", "loss_weights"):
            yield from optional_keys(inner, (*above, name))


def test_null_removes_any_optional_key_and_adds_no_section(load):
    text = "version: 1\nevents: {path: a, label: y, categorical: {c: {min_count: 2}, d: {}}}\nranking: {}\nsplit:\n"
    written = {"events.path", "events.label", "events.categorical", "ranking"}
    assert load(*(f"{key}=null" for key in set(optional_keys()) - written), text=text) == load(text=text)
    assert list(load("events.categorical.c=null", text=text).events.categorical) == ["d"]
    removing = "retrieval.rerank=false", "retrieval.rerank=null", "split=null", "events.time.unit=null"
    assert load(*removing) == load("split={}")
    for key, message in {"splt": "Did you mean `split`", "trainig.x": "`training`", "events.path": "missing"}.items():
        with pytest.raises(InputError, match=message):
            load(f"{key}=null")
