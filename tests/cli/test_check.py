import re

import pytest
from typer.testing import CliRunner

from tiercel.cli.main import build_app
from tiercel.errors import InputError

JOB = """\
version: 1
events: {path: events.csv, time: when, label: click, categorical: [device], where: {column: bot, one_of: no}}
users: {id: user, categorical: [country]}
items: {id: id, event_column: item, path: items.csv, title: title, numeric: [price]}
retrieval: {model: two_tower}
ranking: {model: dlrm}
"""
HEADERS = {"events.csv": "user,item,when,click,device,bot,country", "items.csv": "id,title,price"}


def check(folder, without=None):
    for name, header in HEADERS.items():
        (folder / name).write_text(",".join(column for column in header.split(",") if (name, column) != without))
    (folder / "job.yaml").write_text(JOB)
    return CliRunner().invoke(build_app(), ["check", str(folder / "job.yaml")], catch_exceptions=False).stdout


def test_it_shows_which_model_uses_which_feature(tmp_path):
    uses = {cells[0]: cells[-1] for cells in (re.split(r"  +", line) for line in check(tmp_path).splitlines())}
    assert uses["device"] == "ranking"
    assert uses["country"] == uses["id_history"] == "retrieval (user tower), ranking"
    assert uses["price"] == "retrieval (item tower), ranking"
    assert uses["click"] == "retrieval (picks the positive events), ranking (target)"


@pytest.mark.parametrize(
    "without", [(name, column) for name in HEADERS for column in HEADERS[name].split(",")], ids=str
)
def test_every_column_that_the_job_names_must_be_in_its_file(without, tmp_path):
    with pytest.raises(InputError, match="{} has no column '{}'".format(*without)):
        check(tmp_path, without)
