import numpy as np
import pandas as pd
import pytest

from tiercel import InputError, Recommender
from tiercel.bundle.contents import Bundle
from tiercel.bundle.files import BundleFiles
from tiercel.recommend.files.assessment import assess
from tiercel.update.stage import Feeds, update_bundle


def events(*rows):
    frame = pd.DataFrame(rows, columns=["user_id", "item_id", "action"])
    return frame.assign(visit_id="later", time="2024-07-01 10:00:00", quantity=1, device="phone")


@pytest.fixture
def update(tmp_path):
    def update(bundle, name, events=None, items=None, **said):
        paths = [
            None if table is None else str(tmp_path / f"{name}-{n}.parquet") for n, table in enumerate((events, items))
        ]
        for table, path in zip((events, items), paths, strict=True):
            path and table.to_parquet(path)
        update_bundle(bundle, Feeds(*paths, **said), tmp_path / name, tmp_path / f"{name}-scratch")
        return tmp_path / name

    return update


def fingerprint(folder):
    return BundleFiles(folder).fingerprint


def test_histories_move_on_as_recent_items_would_and_a_dislike_is_only_seen(shop, model, update):
    top = model.recommend("user-0002", k=1)["item_id"].item()
    new = events(("user-0001", "item-0003", "view"), ("new", "item-0004", "view"), ("user-0002", top, "dislike"))
    folder = update(shop.bundle, "new", new)
    updated, tower = Recommender.load(folder), Bundle(shop.bundle).vectors
    users, after = (Bundle(each).entities["users"] for each in (shop.bundle, folder))
    assert len(after) == len(users) + 1
    np.testing.assert_allclose(updated.user_embeddings(), tower("query", after.features), atol=1e-4)
    changed = (updated.user_embeddings()[: len(users)] - model.user_embeddings()).abs().max(axis=1) > 1e-4
    assert list(changed.index[changed]) == ["user-0001"]
    assert top not in set(updated.recommend("user-0002", k=999)["item_id"])
    asked = model.recommend(pd.DataFrame({"user_id": ["new"], "recent_items": [["item-0004"]]}))
    found = updated.recommend("new")
    assert set(found["source"]) == {"personal"} and len(set(found["item_id"]) & set(asked["item_id"])) >= 7


def test_a_new_item_finds_its_place_and_stock_moves_on(shop, model, catalogue, update):
    top = model.recommend("user-0001", k=1)["item_id"].item()
    items = catalogue.loc[[top, "item-0003"]].rename(index={"item-0003": "twin"}).assign(stock=[0, 5]).reset_index()
    updated = Recommender.load(update(shop.bundle, "new", items=items))
    listed = set(updated.recommend("user-0001", k=999)["item_id"])
    assert "twin" in listed and top not in listed and top not in set(updated.recommend()["item_id"])
    neighbours = updated.similar_items("twin", k=5)["similar_item_id"]
    assert (catalogue["category"][neighbours] == catalogue["category"]["item-0003"]).mean() > 0.5


def test_a_whole_catalogue_withdraws_what_it_lacks_and_changed_rows_do_not(shop, catalogue, update):
    def listed(name, items, bundle=shop.bundle, **said):
        folder = update(bundle, name, items=items.reset_index(), **said)
        return folder, set(Recommender.load(folder).recommend("nobody", k=999)["item_id"])

    in_stock = catalogue.query("stock > 0").index
    shorter = catalogue.drop(in_stock[:10])
    folder, found = listed("whole", shorter)
    assert found == set(in_stock[10:])
    assert listed("back", catalogue.loc[in_stock[:1]], folder)[1] == found | {in_stock[0]}
    repriced = shorter.assign(price=shorter["price"].fillna(0) + 1)
    with pytest.raises(InputError, match=r"lacks 10 items and changes all the others\. Pass --all-items"):
        listed("unsure", repriced)
    assert listed("said", repriced, has_all_items=False)[1] == set(in_stock)


def test_a_run_on_an_item_makes_it_a_trend(shop, model, catalogue, update):
    item = catalogue.query("stock > 0").index[-1]
    updated = Recommender.load(
        update(shop.bundle, "new", events(*((f"new-{n}", item, "purchase") for n in range(300))))
    )
    assert (
        updated.recommend("nobody", k=1)["item_id"].item() == item != model.recommend("nobody", k=1)["item_id"].item()
    )


def test_the_same_files_again_change_nothing_and_a_file_that_grew_adds_only_its_new_rows(
    shop, catalogue, visits, update, capsys
):
    new = events(*[("user-0001", "item-0003", "view")] * 2, ("new", "brand-new", "cart"))
    assert fingerprint(update(shop.bundle, "old", visits, catalogue.reset_index())) == fingerprint(shop.bundle)
    once = update(shop.bundle, "once", new, catalogue.reset_index())
    assert (
        fingerprint(update(once, "twice", new, catalogue.reset_index()))
        == fingerprint(once)
        != fingerprint(shop.bundle)
    )
    capsys.readouterr()
    update(once, "grown", pd.concat([new, new[:1]]))
    assert "1 new events; 3 left out: already in the bundle" in capsys.readouterr().err


def test_judging_a_bundle_on_the_events_that_it_took_in_is_warned_of(shop, update, tmp_path):
    new = events(*((f"user-{n:04}", "item-0003", "purchase") for n in range(1, 60)))
    (warning,) = assess(Bundle(update(shop.bundle, "new", new)), str(tmp_path / "new-0.parquet"), tmp_path, True)[
        "warnings"
    ]
    assert "already has 100% of the events" in warning


def test_a_failed_update_leaves_the_bundle_whole_and_nobody_elses_folder_is_replaced(shop, catalogue, update, tmp_path):
    folder = update(shop.bundle, "live", events(("new", "item-0003", "view")))
    before = fingerprint(folder)
    with pytest.raises(InputError, match=r"'purchse', which has no weight\. The job has 'purchase'"):
        update(folder, "live", events(("new", "item-0004", "purchse")))
    with pytest.raises(InputError, match="No item of"):
        update(folder, "live", items=catalogue.assign(stock=0).reset_index())
    assert fingerprint(folder) == before
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="did not write"):
        update(folder, "mine", events(("new", "item-0004", "view")))
