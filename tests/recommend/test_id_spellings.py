"""The catalogue has `0002844`, and the users include `007` and `NA`."""

import warnings

import pandas as pd
import pytest

from tiercel import InputError
from tiercel.cli.recommend import recommend
from tiercel.cli.score import score


@pytest.mark.parametrize("option", ["exclude", "allow"])
@pytest.mark.parametrize("spelling", [2844, 2844.0, "02844", "0002844 "])
def test_a_list_that_matches_nothing_for_its_spelling_is_refused_with_both(recommender, option, spelling):
    for call in (recommender.recommend, recommender.similar_items):
        with pytest.raises(
            InputError, match=rf"`{option}` spells 1 of 2 items.*2844 ?' where the bundle has '0002844'"
        ):
            call("7", **{option: [spelling, "newer"]})


@pytest.mark.parametrize("option", ["exclude", "allow"])
def test_so_is_such_a_file_and_nothing_is_written(bundle, tmp_path, option):
    (tmp_path / "sold.csv").write_text("film\n2844\n")
    with pytest.raises(InputError, match=r"sold.csv spells.*'2844' where the bundle has '0002844'"):
        recommend(bundle, tmp_path / "out.csv", **{option: str(tmp_path / "sold.csv")})
    assert not (tmp_path / "out.csv").exists()


@pytest.mark.parametrize(
    ("ids", "message"),
    [([1, 2, 2844], "1 of 3 items.*'2844' where the bundle has '0002844'"), (["sku-1"], "'sku-1'.*like '0002844'")],
)
def test_a_lesser_fault_is_a_warning(recommender, bundle, tmp_path, capsys, ids, message):
    with pytest.warns(UserWarning, match=message) as caught:
        recommender.recommend("007", exclude=ids)
    assert caught[0].filename == __file__
    pd.DataFrame({"film": ids}).to_csv(tmp_path / "sold.csv", index=False)
    recommend(bundle, tmp_path / "out.csv", exclude=str(tmp_path / "sold.csv"))
    assert str(caught[0].message).split("`exclude`")[1] in capsys.readouterr().err


def test_right_calls_are_quiet(recommender):
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        users = pd.DataFrame({"Viewer": ["7", "new"], "mood": "wild", "recent_items": [["1", "newer"], []]})
        assert len(recommender.recommend(users, 2, exclude=["0002844", "2844", "newer"])) == 4
        assert len(recommender.score(pd.DataFrame({"viewer": ["7"], "film": "1", "stars": 5, "note": "x"}))) == 1


def test_misspelt_users_recent_items_and_rows_are_not_just_taken_for_new(recommender, bundle, tmp_path, capsys):
    with pytest.warns(UserWarning, match="'na' where the bundle has 'NA'"):
        recommender.recommend("na")
    with pytest.warns(UserWarning, match="'2844' where the bundle has '0002844'"):
        recommender.recommend(pd.DataFrame({"user_id": ["new"], "recent_items": [[2844]]}))
    with pytest.raises(InputError, match="Did you mean '0002844'"):
        recommender.similar_items(2844)
    (tmp_path / "rows.csv").write_text("viewer,film\n7,2844\n")
    score(bundle, str(tmp_path / "rows.csv"), tmp_path / "out.csv")
    assert "'2844' where the bundle has '0002844'" in capsys.readouterr().err


def test_columns_that_are_not_read_are_named(recommender, bundle, tmp_path, capsys):
    users = pd.DataFrame({"user_id": ["7"], "recent": "1", "mod": "wild"})
    message = "ignored: 'recent', 'mod'. Beside the id, it can use 'mood', 'recent_items'"
    with pytest.warns(UserWarning, match=message):
        assert recommender.recommend(users).equals(recommender.recommend("7"))
    users.to_csv(tmp_path / "users.csv", index=False)
    recommend(bundle, tmp_path / "out.csv", users=str(tmp_path / "users.csv"))
    assert capsys.readouterr().err.count(message) == 1
    with pytest.warns(UserWarning, match="'devices', which is ignored. Did you mean 'device'"):
        recommender.score(pd.DataFrame({"viewer": ["7"], "film": "1", "devices": "tv"}))
