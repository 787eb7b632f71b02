import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss, mean_squared_error, roc_auc_score

from tiercel import InputError
from tiercel.cli.evaluate import evaluate
from tiercel.recommend.files import batch, chosen_items

COLUMNS = {"viewer": "viewer", "id": "film", "device": "device"}


def test_figures_match_scikit_learn_and_a_count_by_hand(world, bundle, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(batch, "SCORED_AT_ONCE", 37)
    monkeypatch.setattr(chosen_items, "USERS_AT_ONCE", 3)
    rng = np.random.default_rng(0)
    events = pd.DataFrame(
        {
            "viewer": rng.choice([*world.users, "new", "newer"], 300),
            "film": rng.choice([*world.items[4:], "fresh", "fresher"], 300),
            "stars": rng.choice([1, 3, 4, 5, np.nan], 300),
            "device": rng.choice(["tv", "car", "bot"], 300),
        }
    )
    events.to_parquet(tmp_path / "events")

    evaluate(bundle, str(tmp_path / "events"), tmp_path / "out.json")

    result = json.loads((tmp_path / "out.json").read_text())
    kept = events[events["device"] != "bot"]
    assert (result["rows"], sum(result["dropped"].values())) == (len(kept), len(events) - len(kept))
    assert result["unknown_share"] == pytest.approx(
        {name: (~kept[column].isin(world.known[name])).mean() for name, column in COLUMNS.items()}
    )
    kept = kept[kept["stars"].notna()]
    logits, liked = [world.logit(row.viewer, row.film, row.device) for row in kept.itertuples()], kept["stars"] >= 4
    assert result["ranking"]["auc"] == pytest.approx(roc_auc_score(liked, logits), abs=1e-4)
    assert result["ranking"]["log_loss"] == pytest.approx(log_loss(liked, expit(logits)), abs=1e-4)
    assert result["ranking"]["labels"]["stars"]["rmse"] ** 2 == pytest.approx(mean_squared_error(kept["stars"], logits))

    recalls, shown = [], set()
    for user, films in kept[liked].groupby("viewer")["film"]:
        if wanted := set(films) - set(world.seen_by(user)):
            scores = world.item_vectors @ world.user_vector(user) if user in world.users else world.popularity
            lists = [world.best(system, 10, world.seen_by(user)) for system in (scores, world.popularity)]
            recalls.append([len(wanted & set(items)) / len(wanted) for items in lists])
            shown.update(lists[0])
    retrieval = result["retrieval"]
    assert retrieval["users"] == len(recalls)
    assert [retrieval["recall@10"], retrieval["baselines"]["popularity"]["recall@10"]] == pytest.approx(
        np.mean(recalls, 0)
    )
    assert retrieval["coverage@10"] == pytest.approx(len(shown) / len(world.items))
    assert f"recall@10 {retrieval['recall@10']:.4f}" in capsys.readouterr().out


def test_events_that_the_bundle_has_met_and_one_class_are_said_plainly(bundle, tmp_path, capsys):
    (tmp_path / "events").write_text("0002844::7::5::100::tv::calm\n")
    evaluate(bundle, str(tmp_path / "events"), trusted=True)
    printed = capsys.readouterr().out
    assert "no user has a new positive event" in printed and "auc undefined" in printed


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("viewer,film,device\n7,1,tv\n", "no column 'stars'"),
        ("viewer,film,stars,device\n7,1,5,bot\n", "no events"),
        ("viewer,film,stars,device\n" + "".join(f"7,{n},5,tv\n" for n in range(50)), "too few users: 1,"),
        ("viewer,film,stars,device\n" + "".join(f"u{n},3,1,tv\n" for n in range(9)), "too few users who chose"),
        ("viewer,film,stars,device\n" + "".join(f"u{n},x{n},5,tv\n" for n in range(9)), "item is unknown"),
        ("viewer,film,stars,device,time\n7,1,5,tv,some day\n", "some day"),
    ],
)
def test_a_file_that_cannot_be_judged_by_is_refused(bundle, tmp_path, text, message):
    (tmp_path / "events").write_text(text)
    with pytest.raises(InputError, match=message):
        evaluate(bundle, str(tmp_path / "events"))


def judged(world, folder, rows, events=(), users=(), items=()):
    job = json.loads((world.bundle(folder / "plain") / "job.json").read_text())
    changes = {"events": dict(events), "users": dict(users), "items": dict(items)}
    bundle = world.bundle(folder / "changed", **{name: job[name] | change for name, change in changes.items()})
    pd.DataFrame(rows, columns=["viewer", "film", "stars", "time"]).assign(device="tv").to_csv(folder / "rows.csv")
    evaluate(bundle, str(folder / "rows.csv"), folder / "out.json", trusted=True)
    return json.loads((folder / "out.json").read_text())


def test_drop_repeats_keeps_the_earliest_event_and_none_that_repeats_the_bundles(world, tmp_path):
    rows = [("new", "3", 1, 200), ("new", "3", 5, 100), ("007", "1", 1, 100), ("007", "2", 5, 100), ("7", "9", 5, 1)]
    result = judged(world, tmp_path, rows, events={"drop_repeats": True})
    assert world.seen_by("007") == ["1"]
    assert (result["rows"], result["dropped"]) == (3, {"repeat of an earlier event": 2})
    assert result["ranking"]["positive_rate"] == 1


def test_min_events_is_applied_until_it_holds_to_ids_that_have_not_reached_it_before(world, tmp_path):
    pairs = [("7", "9"), ("a", "9"), ("a", "fresh"), ("b", "9"), ("b", "10"), ("c", "9")]
    result = judged(
        world, tmp_path, [(*pair, 5, 1) for pair in pairs], users={"min_events": 2}, items={"min_events": 2}
    )
    assert result["rows"] == 3
    assert result["dropped"] == {"user with fewer than 2 events": 2, "item with fewer than 2 events": 1}


def test_a_date_in_where_is_read_in_the_jobs_format(world, tmp_path):
    events = {"time": {"column": "time", "format": "%d/%m/%Y"}, "where": {"column": "time", "at_least": "2020-03-01"}}
    result = judged(world, tmp_path, [("7", "9", 5, "01/04/2020"), ("7", "10", 5, "04/01/2020")], events=events)
    assert (result["rows"], result["dropped"]) == (1, {"failed the condition on time": 1})
