import os

import pytest

from tiercel.errors import InputError


def test_paths_that_hold_no_table(read, write, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    write("", "spark/_SUCCESS")
    for name, message in (("gone.csv", "not found"), ("*.tsv", "not found"), ("spark", "no data"), ("pipe", "pipe")):
        with pytest.raises(InputError, match=message):
            read(tmp_path / name, {"n": "id"})


def test_a_folder_is_read_in_natural_order_and_a_stray_table_is_refused(read, write, tmp_path):
    write("n,m\n10,0\n", "logs/day-10.csv")
    write("m;n\n0;2\n", "logs/day-2.csv")
    write("Our logs.", "logs/README.txt")
    assert read(tmp_path / "logs", {"n": "id"}) == read(tmp_path / "logs/day-*", {"n": "id"}) == [("2",), ("10",)]
    write("m,title\n0,Up\n", "logs/movies.csv")
    with pytest.raises(InputError, match=r"movies\.csv has no column 'n'"):
        read(tmp_path / "logs", {"n": "id"})


@pytest.mark.parametrize(
    "name",
    ["a.csv~", "a.csv.bak", "a.csv.BAK2", "a.csv.orig", "a.old", "#a.csv#", "~$a.xlsx", "a.csv.tmp", "b.csv.part"],
)
def test_a_backup_is_not_read_unless_it_is_asked_for(name, read, write, tmp_path, capsys):
    write("n,m\n1,0\n", "logs/a.csv")
    backup = write("n,m\n2,0\n", f"logs/{name}")
    assert read(tmp_path / "logs", {"n": "id"}) == read(tmp_path / "logs/*", {"n": "id"}) == [("1",)]
    assert capsys.readouterr().err.count(f"{name} is not read") == 1
    assert read(backup, {"n": "id"}) == [("2",)]


@pytest.mark.parametrize(
    "name", ["a - Copy.csv", "a (1).csv", "Copy of a.csv", "a_old.csv", "backup/a.csv", "a.csv.gz"]
)
def test_what_may_be_a_copy_is_read_with_a_notice(name, read, write, tmp_path, capsys):
    for each in ("a.csv", "a-2.csv", "a.part-2", name):
        write("n,m\n1,0\n", f"logs/{each}")
    assert len(read(tmp_path / "logs", {"n": "id"})) == 4
    (said,) = capsys.readouterr().err.splitlines()
    assert f"{name} is read as well as {tmp_path}/logs/a.csv." in said
