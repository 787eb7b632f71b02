"""The recipes of docs/sql.md, run as they are written, on exports like those that they are for."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from tiercel.cli.main import build_app
from tiercel.job.loading import load_job
from tiercel.prepare.preprocessing import preprocess
from tiercel.store.processed import Processed
from tiercel.store.run_folder import RunFolder

PAGE = (Path(__file__).parents[2] / "docs/sql.md").read_text()


def recipe(heading):
    return "version: 1\n" + re.search(rf"### {heading}.*?```yaml\n(.*?)```", PAGE, re.DOTALL)[1]


def prepared(folder, text, *overrides):
    (folder / "job.yaml").write_text(text)
    preprocess(load_job(folder / "job.yaml", overrides), run := RunFolder(folder / "run"), device="cpu")
    assert [path.name for path in run.root.iterdir()] == ["processed"]
    return Processed(run.processed)


@pytest.fixture
def exports(tmp_path):
    """Each of 30 products has three sizes, and each of 200 orders two lines. Every tenth order was refunded."""
    rng = np.random.default_rng(0)
    products = pd.DataFrame(
        {"Handle": f"thing-{n}", "Variant SKU": f"P{n}-{size}"}
        | ({"Type": f"t{n % 4}", "Published": "true"} if size == "S" else {})
        for n in range(30)
        for size in "SML"
    )
    orders = pd.DataFrame(
        {
            "Name": f"#{n}",
            "Email": f"c{n % 40}@example.com",
            "Created at": pd.Timestamp("2024-01-01") + pd.Timedelta(hours=n),
        }
        | {"Lineitem sku": rng.choice(products["Variant SKU"])}
        | (
            {"Financial Status": "paid" if n % 10 else "refunded", "Accepts Marketing": "no" if n % 2 else "yes"}
            if first
            else {}
        )
        for n in range(200)
        for first in (True, False)
    )
    products.to_csv(tmp_path / "products.csv", index=False)
    orders.to_csv(tmp_path / "orders.csv", index=False)
    return tmp_path


def test_an_account_where_a_device_has_one(tmp_path):
    rows = np.arange(300)
    accounts = np.where((rows % 30 < 10) & (rows > 100), (rows % 5).astype(str), "")
    views = {"anonymous_id": [f"{n % 30:03}" for n in rows], "user_id": accounts, "product_id": rows % 7}
    pd.DataFrame(views).assign(timestamp=1_700_000_000 + rows).to_csv(tmp_path / "views.csv", index=False)
    output = prepared(tmp_path, recipe("An account"))
    assert set(pd.read_parquet(output.users)["_id"]) == {*"01234", *(f"{n:03}" for n in range(10, 30))}
    assert (output.manifest()["read"], output.manifest()["dropped"]) == (300, {})


def test_fields_of_a_first_row_are_carried_down_and_otherwise_warned_of(exports):
    output = prepared(exports, recipe("Fields that"))
    assert output.manifest()["dropped"] == {"failed the condition on Financial Status": 40}
    assert pd.read_parquet(output.attributes).notna().all(axis=None) and not output.manifest()["warnings"]
    on_events, on_items = prepared(exports, recipe("Fields that"), "events.query=null", "items.query=null").manifest()[
        "warnings"
    ]
    assert "200 of 400 events (50%) are dropped only for a blank" in on_events
    assert "60 of 90 items (67%) fail `items.available` only by having no value in 'Published'" in on_items


def test_products_stand_for_their_variants_and_a_change_to_either_file_is_noticed(exports):
    output = prepared(exports, recipe("Products in place"), "items={id: Handle}")
    assert set(pd.read_parquet(output.items)["_id"]) == {f"thing-{n}" for n in range(30)}
    (exports / "products.csv").write_text((exports / "products.csv").read_text().replace("thing-7,", "thing-6,"))
    assert len(pd.read_parquet(prepared(exports, recipe("Products in place"), "items={id: Handle}").items)) == 29
    assert prepared(exports, recipe("Products in place")).manifest()["joins"]["items"]["matched_share"] == 1


def test_clicks_are_joined_to_what_was_shown(tmp_path):
    records = []
    for page in range(60):
        moment = {"user": f"u{page % 9}", "timestamp": str(1_700_000_000_000 + 60_000 * page)}
        records.append({"event": "ranking", "id": f"r{page}", "items": [{"id": f"i{n}"} for n in range(5)], **moment})
        records += [{"event": "interaction", "id": "c", "ranking": f"r{page}", "item": f"i{page % 2}", **moment}] * 2
    (tmp_path / "stream.jsonl").write_text("".join(f"{json.dumps(record)}\n" for record in records))
    output = prepared(tmp_path, recipe("Clicks joined"))
    rows = pd.concat(map(pd.read_parquet, output.root.glob("*/part-*.parquet")))
    assert (len(rows), rows["clicked"].sum(), rows[rows["clicked"] == 1]["slot"].nunique()) == (300, 60, 2)


def test_init_reads_such_exports_by_their_values(exports):
    arguments = ["init", str(exports / "orders.csv"), "--items", str(exports / "products.csv")]
    output = prepared(exports, CliRunner().invoke(build_app(), arguments, catch_exceptions=False).stdout)
    job = load_job(exports / "job.yaml")
    assert (job.users.id, job.items.id_in_events, job.events.session) == ("Email", "Lineitem sku", "Name")
    assert job.retrieval and not job.events.label and job.items.available
    assert (output.manifest()["read"], output.manifest()["dropped"], output.manifest()["warnings"]) == (400, {}, [])


def test_an_id_that_stands_for_a_missing_one_is_replaced_by_init_and_named_by_preprocessing(tmp_path):
    rows = [f"{n // 3};{n // 3 % 20 if n // 3 % 4 == 0 else 'NA'};{n % 97};{1_700_000_000 + n}" for n in range(600)]
    (tmp_path / "views.csv").write_text("\n".join(["sessionId;userId;itemId;time", *rows]))
    text = CliRunner().invoke(build_app(), ["init", str(tmp_path / "views.csv")], catch_exceptions=False).stdout
    assert "'NA' is the user of 75% of the events" in text and "include_seen: true}" not in text
    users = pd.read_parquet(prepared(tmp_path, text).users)["_id"]
    assert len(users) == 5 + 150 and "NA" not in set(users)
    assert (
        "The user 'NA' has 75% of the events" in prepared(tmp_path, text, "events.query=null").manifest()["warnings"][0]
    )
