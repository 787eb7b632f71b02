import numpy as np
import openpyxl
import pandas as pd
import pytest
from typer.testing import CliRunner

from tiercel.cli.main import build_app
from tiercel.errors import InputError
from tiercel.formats.tables.headers import check_headers
from tiercel.job.features import features_of
from tiercel.job.loading import load_job
from tiercel.propose import table_profiles
from tiercel.sample.demo_files import write_sample

ROWS = 400


def propose(folder, *arguments):
    text = CliRunner().invoke(build_app(), ["init", *map(str, arguments)], catch_exceptions=False).stdout
    (folder / "proposed.yaml").write_text(text)
    job = load_job(folder / "proposed.yaml")
    check_headers(job)
    return job, text


def propose_for(folder, frame, items=None):
    frame.to_csv(folder / "events.csv", index=False)
    if items is None:
        return propose(folder, folder / "events.csv")
    pd.DataFrame(items).to_csv(folder / "items.csv", index=False)
    return propose(folder, folder / "events.csv", "--items", folder / "items.csv")


def line_of(key, text):
    return next(line for line in text.splitlines() if line.strip().startswith(f"{key}:"))


def some(*values):
    return np.random.default_rng(len(values)).choice(np.array(values, object), ROWS)


def features(job):
    return {(feature.name, feature.table, feature.kind) for feature in features_of(job) if feature.role != "history"}


def events(**more):
    rng = np.random.default_rng(0)
    ids = {"user": rng.integers(1, 30, ROWS), "item": rng.integers(100, 140, ROWS), "stars": rng.integers(1, 6, ROWS)}
    return pd.DataFrame(ids).assign(**more)


def test_it_finds_what_the_sample_s_own_job_declares(tmp_path):
    written = load_job(write_sample(tmp_path, users=200, items=80, events=3000))
    job, _ = propose(tmp_path, written.events.path, "--users", written.users.path, "--items", written.items.path)
    assert features(job) == features(written) | {("title", "items", "multi_hot")}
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


def test_a_year_that_may_be_first_is_marked_and_the_likelier_reading_taken(tmp_path):
    job, text = propose_for(tmp_path, events(date=some(*(f"24/01/{day:02}" for day in range(1, 29)))))
    assert job.events.time.format == "%y/%m/%d" and "CHECK" in line_of("time", text)


def test_the_time_is_that_of_the_event(tmp_path):
    days = pd.date_range("2024-01-01", periods=ROWS, freq="60min")
    job, text = propose_for(tmp_path, events(birth_date=days, shipped_at=days, order_date=days.date))
    assert job.events.time.column == "order_date" and "shipped_at" in line_of("time", text)
    assert propose_for(tmp_path, events(signup_date=days))[0].events.time is None


@pytest.mark.parametrize("names", [("asin", "parent_asin"), ("item_id", "sku"), ("product_id", "ref")])
def test_the_join_is_on_the_column_that_matches_best(names, tmp_path):
    whole = events().item.map("P{}".format)
    frame = events(**{names[0]: whole.where(np.arange(ROWS) % 4 > 0, whole + "-red"), names[1]: whole})
    items = {names[1]: whole.unique(), "shop": "a"}
    assert propose_for(tmp_path, frame.drop(columns="item"), items)[0].items.id_in_events == names[1]
    _, text = propose_for(tmp_path, frame.drop(columns=["item", names[1]]), items)
    assert "CHECK: only 75.0% of the events" in text


def test_small_numbers_that_match_by_chance_do_not_win_a_join(tmp_path):
    frame = events(quantity=some(1, 2, 3), slot=some(*range(30)))
    job, _ = propose_for(tmp_path, frame, {"row": range(39), "item": range(100, 139)})
    assert (job.items.id, job.items.id_in_events) == ("item", "item")


def test_shared_ids_are_found_beyond_the_sample_and_unlike_ones_are_shown(tmp_path, monkeypatch):
    monkeypatch.setattr(table_profiles, "SAMPLE_ROWS", 50)
    job, text = propose_for(tmp_path, events(), {"code": range(1000, 0, -1), "size": 1})
    assert job.items.id == "code" and "CHECK: only" not in text
    with pytest.raises(InputError, match=r"its 'item' has '0100', and the events' 'item' has '1\d\d'"):
        propose_for(tmp_path, events(), {"item": [f"0{n}" for n in range(100, 140)], "size": 1})


def test_a_table_of_properties_or_tags_is_long(tmp_path):
    rows = [
        (n, *pair)
        for n in range(100, 140)
        for pair in (("brand", f"b{n % 3}"), ("price", n / 8), ("tag", "a"), ("tag", n % 2))
    ]
    job, _ = propose_for(tmp_path, events(), pd.DataFrame(rows, columns=["item", "property", "value"]))
    assert (job.items.long.key, job.items.long.value) == ("property", "value")
    assert features(job) >= {
        ("brand", "items", "categorical"),
        ("price", "items", "numeric"),
        ("tag", "items", "multi_hot"),
    }
    job, _ = propose_for(tmp_path, events(), events(tag=some("a", "b", "c")).drop(columns="stars"))
    assert (job.items.long.key, job.items.long.value, list(job.items.multi_hot)) == (None, "tag", ["tag"])


def test_a_header_s_types_are_used(tmp_path):
    frame = events(at=1_600_000_000 + np.arange(ROWS), shop=some(1, 2, 3), tags=some("a b", "b c", "c"))
    frame.columns = ["user_id:token", "item_id:token", "rating:float", "timestamp:float", "n:token", "tags:token_seq"]
    job, _ = propose_for(tmp_path, frame)
    assert (job.events.time.column, job.events.label[0].column) == ("timestamp:float", "rating:float")
    assert (list(job.events.categorical), job.events.multi_hot["tags:token_seq"].separator) == (["n:token"], " ")


def test_an_analytics_export_is_unfolded_for_the_id_that_is_always_there(tmp_path):
    frame = events(user_id=some(*[None] * 20, *"abcde"), user_pseudo_id=lambda f: f.user.map("{}.1600000010".format))
    frame["items"] = [
        [{"item_id": f"S{n}", "price": n / 8} for n in range(item, item + item % 3)] for item in frame.item
    ]
    frame.drop(columns=["user", "item", "stars"]).to_json(tmp_path / "events", orient="records", lines=True)
    job, _ = propose(tmp_path, tmp_path / "events")
    assert (job.events.unfold.column, job.users.id, job.items.id) == ("items", "user_pseudo_id", "items.item_id")
    assert list(job.items.numeric) == ["items.price"]


def test_a_list_for_each_user_is_unfolded_and_its_end_held_out(tmp_path):
    lists = [" ".join(f"N{(user * 3 + n) % 40}" for n in range(2 + user % 4)) for user in range(60)]
    job, _ = propose_for(tmp_path, pd.DataFrame({"user": range(60), "item_ids": lists}))
    assert (job.events.unfold.separator, job.events.time.column, job.split.by) == (" ", "_position", "user_time")


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("category", (10, 25, 300), "categorical"),
        ("brandid", (10, 25, 300), "categorical"),
        ("paid", (10, 25, 300), "numeric"),
        ("price", ("1,200", "950", "3,400"), "numeric"),
        ("price", (*range(40), "free"), None),
        ("owners", ("0 - 20,000", "20,000 - 50,000", "50,000 - 100,000"), "categorical"),
        ("band", ("$1,000-$1,999", "$2,000-$2,999", "$1,500-$1,999"), "categorical"),
        ("town", ("Salem, OR", "Salem, MA", "Bend, OR", "Boston, MA"), "categorical"),
        ("out", ("Jan 5, 2020", "Jan 5, 2021", "Feb 1, 2020", "Feb 1, 2021", "soon", "TBA"), "categorical"),
        ("genres", ("a,b", "b,c", "a", "a,b,c"), "multi_hot"),
        ("updated_at", (1_500_000_000, 1_600_000_000), None),
        ("Unnamed: 0", range(ROWS), None),
        ("review_text", ("Great", "Poor"), None),
        ("said", ("It broke in a week", "Would buy it again"), None),
        ("Book-Rating", (1, 5, 10), None),
        ("watch_time", (10, 25, 300), None),
    ],
)
def test_what_a_column_is_taken_for(name, values, kind, tmp_path):
    job, text = propose_for(tmp_path, events(ts=1_600_000_000 + np.arange(ROWS), **{name: some(*values)}))
    assert {feature: kind for feature, _, kind in features(job)}.get(name) == kind
    assert kind or name in text.partition("Left out")[2]


@pytest.mark.parametrize(
    ("users", "times", "by"),
    [
        (np.arange(ROWS) % 30, np.arange(ROWS), "time"),
        (np.arange(ROWS) // 4, np.arange(ROWS), "user_time"),
        (np.arange(ROWS) // 4, np.arange(ROWS) // 4, "random"),
        (np.arange(ROWS) % 30, np.arange(ROWS) % 2, "random"),
    ],
    ids=["returning users", "sessions", "baskets", "two days"],
)
def test_the_split_leaves_known_users_to_judge(users, times, by, tmp_path):
    assert propose_for(tmp_path, events(user=users, ts=1_600_000_000 + times))[0].split.by == by


def test_seen_items_count_where_users_come_back_to_them(tmp_path):
    frame = events(ts=1_600_000_000 + np.arange(ROWS)).drop(columns="stars")
    once = frame.drop_duplicates(["user", "item"])
    assert propose_for(tmp_path, frame.assign(item=frame.item % 8))[0].retrieval.include_seen
    assert not propose_for(tmp_path, pd.concat([once, once]))[0].retrieval.include_seen


def test_a_workbook_s_sheets_are_named(tmp_path):
    book = openpyxl.Workbook()
    for name, frame in (("Films", pd.DataFrame({"item": range(100, 140), "size": 1})), ("Log", events())):
        sheet = book.create_sheet(name)
        for row in (frame.columns.tolist(), *frame.to_numpy().tolist()):
            sheet.append(row)
    book.save(tmp_path / "shop.xlsx")
    job, _ = propose(tmp_path, tmp_path / "shop.xlsx", "--items", tmp_path / "shop.xlsx")
    assert (job.events.sheet, job.items.sheet) == ("Log", "Films")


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
    from tiercel.prepare.preprocessing import preprocess
    from tiercel.store.processed import Processed
    from tiercel.store.run_folder import RunFolder

    job, _ = propose(tmp_path, shared_data / files[0], *(f"--items={shared_data / name}" for name in files[1:]))
    assert [feature.name for feature in features_of(job) if feature.role == "id"] == ids
    run = RunFolder(tmp_path / "run")
    preprocess(job, run, device="cpu")
    manifest = Processed(run.processed).manifest()
    assert (manifest["read"], sum(manifest["dropped"].values())) == (rows, dropped)
    assert all(join["matched_share"] == 1 for join in manifest["joins"].values())


def test_it_finds_a_shops_kinds_sessions_stock_text_and_context(tmp_path):
    write_sample(tmp_path, users=200, items=80, events=3000)
    job, _ = propose(tmp_path, tmp_path / "visits.csv", "--items", tmp_path / "catalogue.csv")
    written = load_job(tmp_path / "shop.yaml")
    assert (job.events.type, job.events.session) == (written.events.type, "visit_id")
    assert (job.items.available, job.items.text) == (written.items.available, written.items.text)
    assert job.ranks_candidates and list(job.events.categorical) == ["device"]


def test_sessions_stand_for_users_where_there_are_none_and_hours_played_are_a_weight(tmp_path):
    frame = events(hours=some(0.1, 2.5, 200.0)).drop(columns="stars").rename(columns={"user": "order_id"})
    job, text = propose_for(tmp_path, frame)
    assert job.sessions_are_users and "users:" not in text and job.events.weight.column == "hours"


def many(rows=4000, **columns):
    rng = np.random.default_rng(0)
    return pd.DataFrame({"user": rng.integers(0, 90, rows), "item": rng.integers(0, 60, rows)}).assign(**columns)


def chance(probability):
    return lambda frame: (
        1 * (np.random.default_rng(int(1e4 * np.mean(own := probability(frame)))).random(len(frame)) < own)
    )


def test_feedback_is_found_by_how_it_follows_the_label(tmp_path):
    frame = many(
        click=chance(lambda f: 0.3 + 0.2 * (f.item % 2)),
        a=chance(lambda f: 0.002 + 0.1 * f.click),
        b=chance(lambda f: np.full(len(f), 0.004)),
        c=chance(lambda f: 0.3 + 0.2 * f.click),
        asked=np.random.default_rng(1).random(4000),
    )
    frame["given"] = frame.asked - 0.15 * frame.click
    job, text = propose_for(tmp_path, frame)
    assert "may give the label away: a, b, " in text
    assert list(job.events.categorical) == ["c"] and len(job.events.numeric) == 1


def test_the_label_settles_whether_a_column_is_a_code_a_quantity_or_a_list(tmp_path):
    rng = np.random.default_rng(2)
    tags = [
        f"{first}, {second}"
        for first, second in zip(rng.choice(list("abcdefghijklmnopqrst"), 4000), rng.integers(0, 60, 4000), strict=True)
    ]
    frame = many(n=rng.integers(10, 30, 4000), segment=rng.integers(10, 30, 4000), place=tags)
    frame["click"] = chance(lambda f: 0.05 + 0.3 * (f.n % 2) + (f.segment - 10) / 66 + 0.3 * (f.place < "k"))(frame)
    kinds = {name: kind for name, _, kind in features(propose_for(tmp_path, frame)[0])}
    assert (kinds["n"], kinds["segment"], kinds["place"]) == ("categorical", "numeric", "multi_hot")


def test_a_column_of_any_name_is_the_label_if_it_behaves_as_a_liking(tmp_path):
    noise = np.random.default_rng(3).integers(0, 3, 4000)
    frame = many(menge=lambda f: 1 + noise * (f.item % 3 == 0), mobil=noise % 2, note=lambda f: 2 + f.item % 2 + noise)
    frame["note"] = frame["note"].mask(frame.index < 5, 1)
    assert [label.column for label in propose_for(tmp_path, frame)[0].events.label] == ["note"]
    assert not propose_for(tmp_path, frame.drop(columns="note"))[0].events.label


def test_rows_that_the_job_drops_are_not_profiled(tmp_path):
    frame = events(device=some("tv", "app")).assign(item=lambda f: f.item.mask(f.device == "tv"))
    job, text = propose_for(tmp_path, frame)
    assert not job.events.categorical and "of the rows lack an id or a time" in text


def test_a_key_that_would_break_a_rule_is_withdrawn(tmp_path):
    job, _ = propose_for(tmp_path, events().drop(columns="user"), {"item": range(100, 140), "stock": range(40)})
    assert job.ranking and not job.retrieval and not job.items.available


def test_an_items_rows_that_follow_each_other_are_dated(tmp_path):
    rows = [(n, day, n + cost) for n in range(100, 140) for day, cost in (("2020-01-01", 0.5), ("2020-09-14", 9))]
    job, _ = propose_for(
        tmp_path, events(ts=1_600_000_000 + np.arange(ROWS)), pd.DataFrame(rows, columns=["item", "since", "price"])
    )
    assert (job.items.valid_from.column, list(job.items.numeric), job.items.long) == ("since", ["price"], None)
