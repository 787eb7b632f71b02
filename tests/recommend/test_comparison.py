import copy
import json

import numpy as np
import pandas as pd
import pytest
import typer
from scipy import stats
from scipy.special import expit
from sklearn.metrics import log_loss

from tiercel import InputError, Recommender
from tiercel.cli.compare import compare
from tiercel.recommend.files.comparison import lists
from tiercel.recommend.files.comparison.paired import paired_difference


@pytest.fixture(scope="module")
def other(world, tmp_path_factory):
    """Numbers its items the other way round, has other users' seen items, and likes what the first dislikes."""
    changed = copy.copy(world)
    changed.root = tmp_path_factory.mktemp("other")
    (changed.root / "models").symlink_to(world.root / "models")
    changed.items, changed.prices, changed.seen = world.items[::-1], world.prices[::-1], ((70,), (), (), (), (3,))
    changed.item_vectors, changed.popularity = -world.item_vectors[::-1], 100 - world.popularity[::-1]
    changed._encode()
    return changed.bundle(tmp_path_factory.mktemp("other-bundle")), changed


@pytest.fixture(scope="module")
def events(world, recommender, tmp_path_factory):
    """Users choose some of what the first bundle offers them."""
    rng = np.random.default_rng(0)
    offered = recommender.recommend([*world.users, *(f"new {number}" for number in range(20))], k=30)
    chosen = offered.sample(frac=0.3, random_state=0).rename(columns={"user_id": "viewer", "item_id": "film"})
    chosen = pd.concat([chosen[["viewer", "film"]], pd.DataFrame({"viewer": "7", "film": ["fresh", "5", "0002844"]})])
    chosen = chosen.assign(
        stars=rng.choice([1, 4, 5], len(chosen)), device=rng.choice(["tv", "tv", "bot"], len(chosen))
    )
    path = tmp_path_factory.mktemp("events") / "events.parquet"
    chosen.to_parquet(path, index=False)
    return str(path)


def test_figures_match_a_count_by_hand_and_scipys_paired_test(world, bundle, other, events, tmp_path, monkeypatch):
    monkeypatch.setattr(lists, "USERS_AT_ONCE", 7)
    with pytest.raises(typer.Exit) as exit:
        compare(bundle, other[0], events, tmp_path / "out.json")
    result = json.loads((tmp_path / "out.json").read_text())
    assert (exit.value.exit_code, result["verdict"]) == (3, "worse")

    kept, users = pd.read_parquet(events).query("device != 'bot'"), []
    models = Recommender.load(bundle), Recommender.load(other[0])
    for user, films in kept.query("stars >= 4").groupby("viewer")["film"]:
        seen = {*world.seen_by(user), *other[1].seen_by(user)}
        if wanted := set(films) - seen:
            old, new = (model.recommend([user])["item_id"].tolist() for model in models)
            ideal = sum(1 / np.log2(place + 2) for place in range(min(len(wanted), 10)))
            gains = [sum(1 / np.log2(n + 2) for n, item in enumerate(own) if item in wanted) for own in (old, new)]
            users.append([*(gain / ideal for gain in gains), not seen, old, new])
    users = pd.DataFrame(users, columns=["old", "new", "cold", "old_list", "new_list"])
    retrieval = result["retrieval"]
    for figures, group in ((retrieval, users), (retrieval["by_user"]["cold"], users[users["cold"]])):
        ndcg = figures["ndcg@10"]
        assert [figures["users"], ndcg["old"], ndcg["new"]] == pytest.approx(
            [len(group), *group[["old", "new"]].mean()]
        )
        assert ndcg["interval"] == pytest.approx(stats.ttest_rel(group["new"], group["old"]).confidence_interval())
    assert retrieval["coverage@10"]["new"] == users["new_list"].explode().nunique() / len(world.items)
    replaced = sum(len(set(row.new_list) - set(row.old_list)) for row in users.itertuples())
    assert retrieval["changed"]["items"] == pytest.approx(replaced / users["new_list"].map(len).sum())
    logits = [world.logit(row.viewer, row.film, row.device) for row in kept.itertuples()]
    expected = log_loss(kept["stars"] >= 4, expit(logits))
    assert result["ranking"]["liked"]["log_loss"]["old"] == pytest.approx(expected, abs=1e-4)


def test_a_better_bundle_passes_and_an_equal_one_unless_better_is_required(bundle, other, events, capsys):
    compare(other[0], bundle, events, require_better=True)
    assert "NEW is better than OLD" in capsys.readouterr().out
    compare(bundle, bundle, events, strict=True)
    assert "0.0% of the lists changed" in capsys.readouterr().out
    with pytest.raises(typer.Exit) as exit:
        compare(bundle, bundle, events, require_better=True)
    assert exit.value.exit_code == 3


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda rows: rows.query("viewer == '7'"), "too few users: 1,"),
        (lambda rows: rows.assign(stars=5), "'stars' is the same in every row"),
        (lambda rows: rows[:25].assign(film="fresh", viewer=list("abcde" * 3 + "fghij" * 2)), "Neither bundle lists"),
    ],
)
def test_a_file_that_cannot_decide_gives_no_verdict(bundle, other, events, tmp_path, capsys, change, cause):
    change(pd.read_parquet(events)).to_parquet(tmp_path / "few.parquet")
    with pytest.raises(InputError, match=cause):
        compare(bundle, other[0], str(tmp_path / "few.parquet"))
    compare(bundle, other[0], str(tmp_path / "few.parquet"), trusted=True)
    assert "not clearly better or worse" in capsys.readouterr().out


def test_a_users_rows_count_as_one_case():
    old, new = np.random.default_rng(0).normal(size=(2, 12))
    repeated = paired_difference(old.repeat(50), new.repeat(50), False, np.arange(12).repeat(50))
    assert repeated["interval"] == pytest.approx(stats.ttest_rel(new, old).confidence_interval())
    assert paired_difference(old[:1], new[:1], True)["verdict"] == "unclear"


def test_events_that_a_bundle_trained_on_are_refused_even_if_trusted(trained, trained_job):
    with pytest.raises(InputError, match="already"):
        compare(trained.bundle, trained.bundle, str(trained_job.parent / "events.csv"), trusted=True)


def test_what_cannot_be_compared_is_explained(world, bundle, events, tmp_path, capsys):
    ranker, retriever = world.bundle(tmp_path / "a", retrieval=False), world.bundle(tmp_path / "b", ranker=False)
    with pytest.raises(InputError, match="share no retrieval model and no label"):
        compare(ranker, retriever, events)
    with pytest.raises(InputError, match="--strict"):
        compare(bundle, ranker, events, strict=True)
    assert "has no retrieval model" in capsys.readouterr().err
    pd.read_parquet(events).assign(device="bot").to_parquet(tmp_path / "bots.parquet")
    with pytest.raises(InputError, match=r"no events that both jobs keep.*condition on device"):
        compare(bundle, bundle, str(tmp_path / "bots.parquet"))
    with pytest.raises(InputError, match="inside the bundle"):
        compare(bundle, ranker, events, ranker / "job.json")
