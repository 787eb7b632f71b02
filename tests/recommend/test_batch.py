import csv
import re

import pandas as pd
import pytest

from tiercel import InputError
from tiercel.cli.recommend import recommend
from tiercel.cli.score import score
from tiercel.recommend import from_bundle
from tiercel.recommend.files import batch

EVENTS = (
    "3::007::5::100::tv::calm\n0002844::7::1::101::::wild\nnew::stranger::4::102::phone::\n3::007::2::103::tv::calm\n"
)
ROWS = pd.DataFrame(
    {
        "viewer": ["007", "7", "stranger", "007"],
        "film": ["3", "0002844", "new", "3"],
        "device": ["tv", None, "phone", "tv"],
        "mood": ["calm", "wild", None, "calm"],
    }
)


def read(path):
    if path.suffix == ".parquet":
        return pd.read_parquet(path)
    types = {"user_id": str, "item_id": str, "rank": "int32", "score": "float32", "score_stars": "float32"}
    return pd.read_csv(path, dtype=types, keep_default_na=False)


@pytest.mark.parametrize("name", ["out.csv", "out.csv.gz", "deep/out.parquet"])
def test_the_file_holds_what_the_api_gives_with_awkward_ids_intact(bundle, recommender, tmp_path, monkeypatch, name):
    expected = recommender.recommend(k=80)
    monkeypatch.setattr(from_bundle, "USERS_AT_ONCE", 2)
    recommend(bundle, tmp_path / name, k=80, exact_ids=True)
    pd.testing.assert_frame_equal(read(tmp_path / name), expected, check_exact=True)


def test_a_cell_that_a_spreadsheet_would_run_stays_text_unless_the_exact_ids_are_asked_for(bundle, tmp_path, capsys):
    formulas = ["=1+1", "@SUM(A1)", "+SUM(A1)", "-2+3", "-1+cmd|' /C x'!A0", "\t=1", '=LINK("a","b")', "-a\n=1"]
    ordinary = ["-5", "-Kd3x", "+4917", "-M_a-b", "-1.5", "+49 17", "@anna", "a=b", "a@b.c", "-"]
    pd.DataFrame({"user_id": formulas + ordinary, "item_id": "1"}).to_parquet(tmp_path / "rows")

    def written(command, **options):
        command(bundle, output=tmp_path / "out.csv", **options)
        with (tmp_path / "out.csv").open(newline="") as file:
            return [row["user_id"] for row in csv.DictReader(file)]

    rows = str(tmp_path / "rows")
    for command, options in ((score, {"file": rows}), (recommend, {"users": rows, "k": 1})):
        assert written(command, **options) == [f"'{text}" for text in formulas] + ordinary
        assert re.search(r"would run 8 cells.*--exact-ids", capsys.readouterr().err)
        assert written(command, exact_ids=True, **options) == formulas + ordinary
        assert "would run" not in capsys.readouterr().err


def test_plain_ids_are_not_quoted(bundle, tmp_path):
    (tmp_path / "users").write_text("user_id\n007\n")
    (tmp_path / "items").write_text("item_id\n0002844\n")
    recommend(bundle, tmp_path / "out.csv", users=str(tmp_path / "users"), allow=str(tmp_path / "items"))
    assert (tmp_path / "out.csv").read_text().startswith("user_id,item_id,rank,score,source\n007,0002844,1,")


@pytest.mark.parametrize(
    "text",
    [
        EVENTS,
        "user_id\n007\n7\nstranger\n7\nstranger\n",
        "007\n7\nstranger\n",
        "note;Viewer\na;007\nb;7\nc;\nd;stranger\n",
        '{"viewer": "007"}\n{"viewer": 7}\n{"viewer": "stranger"}\n',
    ],
)
def test_users_come_from_any_layout_once_each_in_order(bundle, recommender, tmp_path, text):
    (tmp_path / "users").write_text(text)
    recommend(bundle, tmp_path / "out.csv", k=3, users=str(tmp_path / "users"))
    pd.testing.assert_frame_equal(read(tmp_path / "out.csv"), recommender.recommend(["007", "7", "stranger"], k=3))


def test_a_user_repeated_in_a_later_file_is_still_served_once(bundle, recommender, tmp_path):
    (tmp_path / "users").mkdir()
    for part, ids in enumerate((["a", "7"], ["7", "b", "a", "007"], ["7"])):
        pd.DataFrame({"user_id": ids}).to_parquet(tmp_path / "users" / f"{part}.parquet")
    recommend(bundle, tmp_path / "out.csv", k=1, users=str(tmp_path / "users"))
    assert read(tmp_path / "out.csv")["user_id"].tolist() == ["a", "7", "b", "007"]


def test_new_users_are_described_in_the_file(bundle, recommender, tmp_path):
    (tmp_path / "users").write_text("user_id,recent_items,mood\nnew,10|11,\nother,,wild\n")
    (tmp_path / "items").write_text("1\n2\n3\n")
    recommend(
        bundle,
        tmp_path / "out.csv",
        k=80,
        users=str(tmp_path / "users"),
        exclude=str(tmp_path / "items"),
        exact_ids=True,
    )
    users = pd.DataFrame({"user_id": ["new", "other"], "recent_items": [[10, 11], None], "mood": [None, "wild"]})
    pd.testing.assert_frame_equal(read(tmp_path / "out.csv"), recommender.recommend(users, 80, exclude=[1, 2, 3]))


@pytest.mark.parametrize(
    "write",
    [
        lambda path: path.write_text(EVENTS),
        lambda path: path.write_text(re.sub(r"::\d(?=::10)", "", EVENTS)),
        ROWS.to_csv,
        ROWS.to_parquet,
    ],
)
def test_score_reads_the_events_layout_and_ordinary_files(bundle, recommender, tmp_path, monkeypatch, write):
    monkeypatch.setattr(batch, "SCORED_AT_ONCE", 3)
    write(tmp_path / "rows")
    score(bundle, str(tmp_path / "rows"), tmp_path / "out.csv")
    pd.testing.assert_frame_equal(read(tmp_path / "out.csv"), recommender.score(ROWS), check_exact=True)


def test_a_file_without_rows_gives_a_file_without_rows(bundle, tmp_path):
    (tmp_path / "rows").write_text("viewer,film\n")
    score(bundle, str(tmp_path / "rows"), tmp_path / "scores.csv")
    recommend(bundle, tmp_path / "lists.parquet", users=str(tmp_path / "rows"))
    assert (tmp_path / "scores.csv").read_text() == "user_id,item_id,score,score_stars\n"
    assert read(tmp_path / "lists.parquet").shape == (0, 5)


@pytest.mark.parametrize("text", ["customer\n7\n", "a1,b\n7,8\n", "film::who::a::b::c::d\n1::7::1::1::1::1\n"])
def test_a_header_that_lacks_the_id_is_never_read_as_a_user(bundle, tmp_path, text):
    (tmp_path / "users").write_text(text)
    with pytest.raises(InputError, match="no column 'viewer'"):
        recommend(bundle, tmp_path / "out.csv", users=str(tmp_path / "users"))


def test_a_failure_leaves_the_earlier_output(bundle, tmp_path):
    output = tmp_path / "out.csv"
    output.write_text("earlier")
    pd.DataFrame({"viewer": "7", "film": "1", "price": ["1", "dear"]}).to_parquet(tmp_path / "rows")
    with pytest.raises(InputError, match="dear"):
        score(bundle, str(tmp_path / "rows"), output)
    with pytest.raises(InputError, match="also an input"):
        score(bundle, str(output), output)
    assert output.read_text() == "earlier"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out.csv", "rows"]


def test_an_output_that_cannot_be_written_is_explained(bundle, tmp_path):
    (tmp_path / "file").touch()
    for path in (tmp_path / "out.xlsx", tmp_path / "file" / "out.csv", bundle / "out.csv"):
        with pytest.raises(InputError, match=r"Cannot write|inside the bundle"):
            recommend(bundle, path)
