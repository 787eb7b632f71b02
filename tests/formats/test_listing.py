import gzip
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


ONE, TWO = "n,m\n1,0\n", "n,m\n1,0\n2,0\n"


@pytest.mark.parametrize(
    ("name", "content", "rows", "said"),
    [
        ("export.csv", TWO, "12", "export.csv is not read"),
        ("a (1).csv", TWO, "12", "a (1).csv is not read"),
        ("a.csv.gz", gzip.compress(TWO.encode()), "12", "a.csv.gz is not read"),
        ("backup/a.csv", ONE, "12", "backup/a.csv is not read"),
        ("Copy of a.csv", TWO + "3,0\n", "123", "logs/a.csv is not read"),
        ("a_old.csv", "n,m\n3,0\n4,0\n", "1234", "a_old.csv is read as well as"),
        ("day=2/a.csv", TWO, "1122", ""),
        ("b.csv", ONE, "112", ""),
    ],
)
def test_a_copy_counts_once(name, content, rows, said, read, write, tmp_path, capsys):
    write(TWO, "logs/a.csv")
    write(content, f"logs/{name}")
    assert sorted(read(tmp_path / "logs", {"n": "id"})) == [(row,) for row in rows]
    lines = capsys.readouterr().err.splitlines()
    assert len(lines) == bool(said) and said in "".join(lines)


def test_a_job_and_its_outputs_among_the_data_are_not_data(read, write, tmp_path):
    for name in ("log.csv", "runs/job/inputs/a.csv", "updated/a.csv", "make.py", "job.yaml"):
        write(f"n,m\n{name},0\n", name)
    write('{"version": 1, "events": {"path": "."}}', "job.json")
    write("process 1 on here\n", "runs/job/.lock")
    write('{"kind": "bundle"}', "updated/manifest.json")
    for path in (tmp_path, tmp_path / "*", tmp_path / "**/*.csv"):
        assert read(path, {"n": "id"}) == [("log.csv",)]
    assert read(tmp_path / "runs/job/inputs", {"n": "id"}) == [("runs/job/inputs/a.csv",)]
