import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from tiercel.cli.main import build_app
from tiercel.errors import InputError
from tiercel.formats.tables.headers import check_headers
from tiercel.job.features import features_of
from tiercel.job.loading import load_job
from tiercel.sample.writing import write_sample

ROWS = 400


def propose(folder, *arguments):
    text = CliRunner().invoke(build_app(), ["init", *map(str, arguments)], catch_exceptions=False).stdout
    (folder / "proposed.yaml").write_text(text)
    job = load_job(folder / "proposed.yaml")
    check_headers(job)
    return job, text


def features(job):
    return {(feature.name, feature.table, feature.kind) for feature in features_of(job) if feature.role != "history"}


def events(**more):
    rng = np.random.default_rng(0)
    ids = {"user": rng.integers(1, 30, ROWS), "item": rng.integers(100, 140, ROWS), "stars": rng.integers(1, 6, ROWS)}
    return pd.DataFrame(ids).assign(**more)


def test_it_finds_what_the_sample_s_own_job_declares(tmp_path):
    written = load_job(write_sample(tmp_path, users=200, items=80, events=3000))
    job, _ = propose(tmp_path, written.events.path, "--users", written.users.path, "--items", written.items.path)
    assert features(job) == features(written)
    assert (job.events.time, job.events.label, job.items.title) == (written.events.time, written.events.label, "title")


def test_the_label_s_source_is_never_a_feature(tmp_path):
    rng = np.random.default_rng(1)
    frame = events(
        liked=lambda f: f.stars >= 4,
        minutes=lambda f: f.liked * 50 + rng.random(ROWS) * 40,
        mood=lambda f: f.stars.map(dict(enumerate("?abcde"))),
        receipt=lambda f: np.where(f.liked, rng.choice(["card", "cash"], ROWS), None),
        device=rng.choice(["tv", "phone"], ROWS),
    )
    frame.to_csv(tmp_path / "events.csv", index=False)
    job, text = propose(tmp_path, tmp_path / "events.csv")
    assert [label.column for label in job.events.label] == ["liked"]
    assert {name for name, _, _ in features(job)} == {"user", "item", "device"}
    assert "may give the label away: stars, minutes, mood, receipt" in text


def test_columns_of_the_events_go_under_what_they_describe(tmp_path):
    awkward = 'yes: "a"\n# b'
    frame = events(country=lambda f: f.user % 3 * 1.5, tags=lambda f: "all|" + (f.item % 4).astype(str))
    frame.assign(**{awkward: frame.item % 2, "x\ny": 1}).to_parquet(tmp_path / "events")
    job, _ = propose(tmp_path, tmp_path / "events")
    assert features(job) >= {
        ("country", "users", "numeric"),
        ("tags", "items", "multi_hot"),
        (awkward, "items", "categorical"),
    }


def test_a_list_of_items_is_the_user_s_history(tmp_path):
    events(watch_history=[[100 + row % 7, 120] for row in range(ROWS)]).to_parquet(tmp_path / "events")
    history = propose(tmp_path, tmp_path / "events")[0].users.multi_hot["watch_history"]
    assert (history.vocabulary, history.keep) == ("item", "last")


def test_files_without_headers_get_columns_and_a_join_by_value(tmp_path):
    frame = events(time=1_600_000_000 + np.arange(ROWS))
    frame[["item", "user", "stars", "time"]].to_csv(tmp_path / "events", sep="\t", header=False, index=False)
    (tmp_path / "items").write_text("".join(f"{item}::The film {item}::a|b{item % 3}\n" for item in range(100, 140)))
    job, _ = propose(tmp_path, tmp_path / "events", "--items", tmp_path / "items")
    assert job.events.csv.columns == ["item_id", "user_id", "rating", "time"]
    assert job.items.csv.columns == ["item_id", "title", "c3"] and job.items.multi_hot["c3"].separator == "|"


def test_an_unsettled_day_order_is_marked(tmp_path):
    events(date=["01/02/2024", "02/02/2024"] * (ROWS // 2)).to_csv(tmp_path / "events.csv", index=False)
    assert "day_first" in next(
        line for line in propose(tmp_path, tmp_path / "events.csv")[1].splitlines() if "CHECK:" in line
    )


def test_data_with_nothing_to_learn_is_refused(tmp_path):
    (tmp_path / "notes.csv").write_text("a,b\nx,y\nz,w\n")
    with pytest.raises(InputError, match="neither a user and an item column, nor a label"):
        propose(tmp_path, tmp_path / "notes.csv")
    events().to_csv(tmp_path / "events.csv", index=False)
    with pytest.raises(InputError, match="no column of ids"):
        propose(tmp_path, tmp_path / "events.csv", "--items", tmp_path / "notes.csv")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("files", "ids", "rows", "dropped"),
    [
        (["ml-latest-small/ratings.csv", "ml-latest-small/movies.csv"], ["userId", "movieId"], 100_836, 0),
        (["movietweetings/ratings.dat", "movietweetings/movies.dat"], ["user_id", "item_id"], 100_000, 0),
        (["online-retail/online_retail.csv.gz"], ["CustomerID", "StockCode"], 541_909, 135_080),
        (["criteo-10k/train_10k.tsv"], [], 10_000, 0),
    ],
    ids=lambda value: value[0].split("/")[0] if isinstance(value, list) and value and "/" in value[0] else "",
)
def test_its_job_for_real_data_preprocesses_as_it_is(files, ids, rows, dropped, shared_data, tmp_path):
    from tiercel.prepare.stage import preprocess
    from tiercel.store.processed import Processed
    from tiercel.store.run_folder import RunFolder

    job, _ = propose(tmp_path, shared_data / files[0], *(f"--items={shared_data / name}" for name in files[1:]))
    assert [feature.name for feature in features_of(job) if feature.role == "id"] == ids
    run = RunFolder(tmp_path / "run")
    preprocess(job, run, device="cpu")
    manifest = Processed(run.processed).manifest()
    assert (manifest["read"], sum(manifest["dropped"].values())) == (rows, dropped)
    assert all(join["matched_share"] == 1 for join in manifest["joins"].values())
