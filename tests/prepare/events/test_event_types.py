"""Event types and weights, sessions, text and the items' attributes, as preprocessing leaves them."""

import numpy as np
import pandas as pd
import pytest

from tiercel.errors import InputError

TYPES = {"column": "action", "weights": {"view": 1, "buy": 7, "dislike": 0}, "target": ["buy"]}


@pytest.fixture
def log():
    rng = np.random.default_rng(0)
    columns = {"user": rng.integers(0, 30, 900), "item": rng.integers(0, 40, 900), "time": 10**9 + np.arange(900)}
    return pd.DataFrame(columns).assign(action=rng.choice(["view", "Buy ", "dislike"], 900), n=rng.integers(-1, 5, 900))


def job_with(items=None, **events):
    return {"events": events, "users": {"id": "user"}, "items": {"id": "item", **(items or {})}, "retrieval": {}}


def test_weights_teach_targets_are_judged_and_every_event_is_seen(prepare, log):
    output = prepare(job_with(time="time", type=TYPES, weight={"column": "n", "transform": "log"}), events=log)
    log["weight"] = log["action"].map({"view": 1, "Buy ": 7, "dislike": 0}) * np.log1p(log["n"].clip(lower=0))
    train, rows = log[:720], output.table("train").to_pandas()
    scale = train.query("weight > 0")["weight"].mean()
    np.testing.assert_allclose(rows["_weight"], train["weight"] / scale, rtol=1e-5)
    np.testing.assert_allclose(
        rows["_pair_weight"], train.groupby(["user", "item"])["weight"].transform("max") / scale, rtol=1e-5
    )
    firsts = train.query("weight > 0").drop_duplicates(["user", "item"]).index
    assert rows.query("_liked == 1 and _repeat == 0").index.equals(firsts)

    ids = pd.read_parquet(output.items)["_id"].astype(int).to_numpy()
    bought = log[810:].query("action == 'Buy ' and weight > 0").groupby("user")["item"].agg(set)
    users = pd.read_parquet(output.queries("test")).set_index("_id")
    assert sorted(users.index.astype(int)) == list(bought.index)
    for user, row in users.iterrows():
        earlier = log[:810].query(f"user == {user}")
        assert set(ids[row["_truth"]]) == bought[int(user)]
        assert list(ids[row["_event_item_nums"]]) == list(earlier["item"])
        assert list(row["_event_liked"]) == list(earlier["weight"] > 0)


@pytest.mark.parametrize("events", [{"label": {"column": "action", "one_of": "buy"}}, {"type": TYPES}])
def test_a_label_comes_from_text_or_for_a_ranker_alone_from_the_target_types(prepare, log, events):
    job = {"events": events, "users": {"id": "user"}, "split": {"by": "row_order"}, "ranking": {}}
    assert list(prepare(job, events=log).events()["action"]) == list(log["action"] == "Buy ")


@pytest.mark.parametrize(
    ("job", "message"),
    [
        (job_with(type={"column": "action", "weights": {"view": 1, "bui": 3, "dislike": 0}}), "'Buy '.*no weight"),
        (job_with(type={**TYPES, "target": "buyy"}), "Did you mean `buy`"),
        (job_with(type={**TYPES, "target": "dislike"}), "has the weight 0"),
        (job_with(type={"column": "action", "target": "veiw"}), "'veiw' in the column 'action'. Did you mean 'view'"),
        (job_with(label={"column": "action", "one_of": ["veiw"]}), "Did you mean 'view'"),
        (job_with(type="acton"), "no column 'acton'.*Did you mean 'action'"),
        (job_with(session="usr"), "no column 'usr'.*Did you mean 'user'"),
        (job_with({"available": {"column": "n", "above": 9}}), "No item of .* passes `items.available`"),
        (job_with({"available": {"column": "action", "above": 0}}), "'action' holds .* cannot be tested as a number"),
    ],
)
def test_a_wrong_name_gets_the_nearest_right_one(prepare, log, job, message):
    with pytest.raises(InputError, match=message):
        prepare(job, events=log)


@pytest.mark.parametrize("by", ["time", "user_time", "random"])
def test_a_session_stays_in_one_split_and_two_users_never_share_one(prepare, log, by):
    log["order"] = log.groupby("user").cumcount() // 3
    output = prepare(job_with(time="time", session="order") | {"split": {"by": by}}, events=log)
    ids, baskets = pd.read_parquet(output.items)["_id"].astype(int).to_numpy(), pd.read_parquet(output.baskets)
    expected = log.groupby(["user", "order"])["item"].agg(lambda items: sorted(set(items)))
    assert sorted(sorted(ids[nums]) for nums in baskets["_event_item_nums"]) == sorted(expected)
    assert set(baskets["split"]) == {0, 1, 2}


@pytest.mark.parametrize("is_ordered", [True, False], ids=["sessions", "baskets"])
def test_without_users_a_held_out_session_is_cut_in_two_and_none_of_it_trains(prepare, is_ordered):
    sessions, places = np.divmod(np.arange(1000), 5)
    log = pd.DataFrame({"visit": sessions, "item": (sessions + places) % 50, "time": 10**9 + 9 * sessions})
    log["time"] += places * is_ordered
    output = prepare(
        {"events": {"time": "time", "session": "visit"}, "items": {"id": "item"}, "retrieval": {}}, events=log
    )
    assert output.manifest()["rows"] == {"train": 800, "valid": 100, "test": 100}
    ids, judged = pd.read_parquet(output.items)["_id"].astype(int).to_numpy(), pd.read_parquet(output.queries("test"))
    assert sorted(judged["_id"].astype(int)) == list(range(180, 200))
    in_order = []
    for visit, known, truth in zip(judged["_id"], judged["_event_item_nums"], judged["_truth"], strict=True):
        items = list(log.query(f"visit == {visit}")["item"])
        assert len(known) and len(truth) and sorted(ids[[*known, *truth]]) == sorted(items)
        in_order.append(list(ids[known]) == items[: len(known)])
    assert all(in_order) == is_ordered
    histories = np.stack(output.table("train")["item_history"].to_numpy())
    assert list(np.count_nonzero(histories[:5], axis=1)) == ([0, 1, 2, 3, 4] if is_ordered else [4] * 5)


def test_without_an_item_table_an_attribute_is_that_of_the_items_last_event(prepare, log):
    output = prepare(job_with({"attributes": ["n"]}, time="time"), events=log[::-1])
    found = dict(zip(pd.read_parquet(output.items)["_id"], pd.read_parquet(output.attributes)["n"], strict=True))
    assert found == {str(item): str(n) for item, n in log.groupby("item")["n"].last().items()}
