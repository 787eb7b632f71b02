"""Rules, baskets, context and reasons, from Python, the command line and HTTP."""

from collections import Counter

import pandas as pd
import pytest

from tiercel import InputError

USERS = ["user-0001", "user-0002", "nobody"]
WHERE = [{"column": "price", "below": 40}, {"column": "brand", "none_of": ["Alder"]}]
QUALIFIES = "price < 40 and brand != 'Alder' and stock > 0"


def lists_of(model, kind, **options):
    if kind == "recommend":
        return list(model.recommend(USERS, **options).groupby("user_id")["item_id"].agg(list))
    if kind == "similar":
        return list(
            model.similar_items(["item-0003", "item-0004"], **options).groupby("item_id")["similar_item_id"].agg(list)
        )
    return [list(model.together(["item-0003", "item-0009"], **options)["item_id"])]


def test_no_list_holds_what_is_sold_out_or_was_disliked(model, catalogue, visits):
    lists = model.recommend(k=20)
    assert set(lists.groupby("user_id").size()) == {20} and (catalogue["stock"][lists["item_id"]] > 0).all()
    assert lists.merge(visits.query("action == 'dislike'")).empty
    assert model.recommend("user-0001", allow=catalogue.query("stock == 0").index).empty


@pytest.mark.parametrize("kind", ["recommend", "similar", "together"])
def test_where_leaves_exactly_the_items_that_qualify(model, catalogue, kind):
    for everything, found in zip(lists_of(model, kind, k=999), lists_of(model, kind, k=999, where=WHERE), strict=True):
        assert set(found) == set(everything) & set(catalogue.query(QUALIFIES).index)


@pytest.mark.parametrize("kind", ["recommend", "similar", "together"])
@pytest.mark.parametrize("caps", [{"brand": 2}, {"category": 1, "brand": 3}, {"brand": 1}])
def test_at_most_skips_only_what_would_break_a_cap(model, catalogue, kind, caps):
    for ranking, found in zip(lists_of(model, kind, k=999), lists_of(model, kind, k=12, at_most=caps), strict=True):
        expected, counts = [], Counter()
        for item in ranking:
            values = [(column, value) for column, value in catalogue.loc[item, list(caps)].dropna().items()]
            if all(counts[value] < caps[value[0]] for value in values):
                expected.append(item)
                counts.update(values)
        assert found == expected[:12]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": "prise<5"}, "no column 'prise'.*Did you mean 'price'"),
        ({"where": {"column": "price", "belw": 5}}, "Did you mean `below`"),
        ({"where": {"column": "price"}}, "needs a test"),
        ({"where": "brand>3"}, "'brand' holds .* cannot be tested as a number"),
        ({"where": "cheap"}, "has no test"),
        ({"where": [7]}, "cannot be read"),
        ({"at_most": {"brands": 2}}, "Did you mean 'brand'"),
        ({"at_most": {"brand": 0}}, "at least 1"),
        ({"context": {"devise": "phone"}}, "Did you mean 'device'"),
        ({"context": {"weekday": "Monday"}}, "from 0, for Monday, to 6"),
    ],
)
def test_a_wrong_rule_gets_one_message(model, options, message):
    with pytest.raises(InputError, match=message):
        model.recommend("user-0001", **options)


def test_a_value_that_no_item_has_is_a_warning(model):
    with pytest.warns(UserWarning, match="No item has 'Music' in 'category'. Did you mean 'music'"):
        assert model.recommend("user-0001", where="category=Music").empty


def test_a_basket_is_completed_by_the_planted_partner_and_judged_beside_the_counts(model, metrics, catalogue, visits):
    ids = list(catalogue.index)
    partners = {item: ids[((num // 12) ^ 1) * 12 + num % 12] for num, item in enumerate(ids)}
    common = [item for item in visits["item_id"].value_counts().index[:30] if catalogue["stock"][partners[item]]]
    assert sum(model.together(item, k=1)["item_id"].item() == partners[item] for item in common) > 0.8 * len(common)
    baselines = metrics["retrieval"]["together"]["test"]["baselines"]
    assert baselines["popularity"]["verdict"] == "better" and baselines["co_occurrence"]["verdict"] != "worse"


def test_the_ranker_learns_from_positives_alone_that_the_hour_matters(model, metrics, catalogue):
    assert metrics["ranking"]["test"]["auc"] > 0.6 and metrics["retrieval"]["rerank"]["with_context"]["weight"] > 0
    users = [f"user-{number:04}" for number in range(1, 101)]
    morning, evening = (model.recommend(users, context={"hour": hour})["item_id"] for hour in (7, 20))
    camping = catalogue["category"] == "camping"
    assert camping[morning].mean() > 1.5 * camping[evening].mean()
    by_time = model.recommend(users, context={"time": "2024-07-03 07:30:00"})
    assert by_time.equals(model.recommend(users, context={"hour": 7, "weekday": 2}))
    rows = pd.DataFrame({"user_id": "user-0001", "item_id": ["item-0001"] * 2 + ["new"], "hour": [7, 20, 7]})
    in_the_morning, in_the_evening, unknown = model.score(rows)["score"]
    assert in_the_morning > in_the_evening and 0 < unknown < 1


def test_taking_the_named_cause_away_lowers_the_score_most(model):
    history = ["item-0003", "item-0016", "item-0029"]

    def asked(items, **options):
        user = pd.DataFrame({"user_id": ["new"], "recent_items": [items]})
        return model.recommend(user, **options).set_index("item_id")

    explained = asked(history, explain=True).query("because in @history")
    assert len(explained) > 4 and explained["because"].nunique() > 1
    without = {cause: asked([i for i in history if i != cause], allow=explained.index)["score"] for cause in history}
    assert (pd.DataFrame(without).idxmin(axis=1)[explained.index] == explained["because"]).all()
    assert all(without[row["because"]][item] < row["score"] for item, row in explained.iterrows())
    assert set(model.recommend("nobody", explain=True)["because"]) == {"popular"}


def test_a_known_users_reasons_are_from_their_own_history_and_are_in_the_report(model, visits, shop):
    found = model.recommend([f"user-{number:04}" for number in range(1, 80)], explain=True)
    named = found.query("because.str.startswith('item-')", engine="python")[["user_id", "because"]]
    liked = visits.query("action != 'dislike'")
    assert len(named) > len(found) / 2
    assert set(named.itertuples(False)) <= set(liked[["user_id", "item_id"]].itertuples(False))
    assert "because of " in shop.report.read_text() and "Completing baskets" in shop.report.read_text()


@pytest.mark.slow
def test_the_command_line_and_http_give_what_python_does(model, shop, tiercel, serving, tmp_path):
    options = {"k": 5, "where": WHERE, "at_most": {"category": 2}}
    expected = model.recommend("user-0002", explain=True, context={"hour": 7}, **options)
    basket = model.together(["item-0003", "item-0009"], **options)
    (tmp_path / "users.csv").write_text("user_id\nuser-0002\n")
    flags = "--k=5", "--where=price<40", "--where=brand!=Alder", "--at-most=category=2"
    files = "--users", tmp_path / "users.csv", "--output", tmp_path / "lists.parquet"
    tiercel("recommend", shop.bundle, *files, *flags, "--explain", "--context=hour=7")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "lists.parquet"), expected)
    printed = tiercel("together", shop.bundle, "item-0003", "item-0009", *flags).stdout
    assert [line.split()[0] for line in printed.splitlines()[1:]] == list(basket["item_id"])
    with serving(shop.bundle) as client:
        request = {"user_id": "user-0002", "explain": True, "context": {"hour": 7}, **options}
        items = pd.DataFrame(client.post("/recommend", json=request).json()["items"])
        pd.testing.assert_frame_equal(items, expected[items.columns], check_dtype=False, rtol=1e-4)
        items = client.post("/together", json={"item_ids": ["item-0003", "item-0009"], **options}).json()["items"]
        assert [item["item_id"] for item in items] == list(basket["item_id"])
        refused = client.post("/similar", json={"item_id": "item-0003", "where": ["prise<5"]})
        assert refused.status_code == 422 and "Did you mean 'price'" in refused.json()["detail"]
