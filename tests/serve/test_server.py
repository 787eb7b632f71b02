import json
import shutil
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

from tiercel import InputError
from tiercel.bundle import layout
from tiercel.cli.serve import serve
from tiercel.serve.messages import RecommendRequest, ScoreRequest
from tiercel.serve.swapping import LiveBundle
from tiercel.store.manifest import checksums
from tiercel.store.publishing import publish_folder

REQUEST = {"user_id": "stranger", "k": 3}


@pytest.fixture
def folder(trained, tmp_path):
    return shutil.copytree(trained.bundle, tmp_path / "bundle")


def seal(folder):
    manifest = json.loads((folder / "manifest.json").read_text())
    (folder / "manifest.json").write_text(json.dumps(manifest | {"checksums": checksums(folder)}))


def turn_popularity_round(folder):
    np.save(folder / layout.POPULARITY, -np.load(folder / layout.POPULARITY))


def test_a_token_guards_the_routes_and_a_swap_fails_no_request(serving, folder, monkeypatch):
    monkeypatch.setenv("TIERCEL_TOKEN", "s3cret")
    with serving(folder) as client:
        for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": "Basic s3cret"}):
            refused = [client.post(route, json={}, headers=headers) for route in ("/recommend", "/score", "/similar")]
            assert {response.status_code for response in (*refused, client.get("/metrics", headers=headers))} == {401}
        assert client.get("/openapi.json").json()["components"]["securitySchemes"]["token"]["scheme"] == "bearer"
        old_digest = client.get("/health").json()["bundle"]
        client.headers["Authorization"] = "Bearer s3cret"
        old = client.post("/recommend", json=REQUEST).json()["items"]

        def ask_until_it_changes(_):
            deadline = time.monotonic() + 120
            while (response := client.post("/recommend", json=REQUEST)).json()[
                "items"
            ] == old and time.monotonic() < deadline:
                pass
            return response.status_code, response.json()

        with ThreadPoolExecutor(2) as pool:
            answers = pool.map(ask_until_it_changes, range(2))
            with publish_folder(folder) as staging:
                turn_popularity_round(shutil.copytree(folder, staging, dirs_exist_ok=True))
                seal(staging)
        for status, answer in answers:
            assert status == 200
            assert [item["score"] for item in answer["items"]] == sorted(np.load(folder / layout.POPULARITY))[:-4:-1]
        assert client.get("/health").json()["bundle"] != old_digest


def test_a_copy_under_way_or_a_lesser_bundle_is_refused_until_it_is_whole(folder, capsys):
    live = LiveBundle(folder)
    old = live.answers
    turn_popularity_round(folder)
    live.refresh()
    assert live.answers is old and live.swap_refused
    assert "does not match its checksum" in capsys.readouterr().err
    seal(folder)
    live.refresh()
    assert live.answers is not old and not live.swap_refused
    shutil.rmtree(folder / layout.RANKER_MODEL)
    seal(folder)
    live.refresh()
    assert live.answers.bundle.can_score and live.swap_refused


@pytest.mark.parametrize("owner", ["items", "users"])
def test_a_bundle_from_other_data_is_swapped_in_with_a_warning(folder, capsys, owner):
    live = LiveBundle(folder)
    turn_popularity_round(folder)
    seal(folder)
    live.refresh()
    assert live.warnings == [] and "warning" not in capsys.readouterr().err
    names = pd.read_parquet(folder / owner / "ids.parquet")
    names.assign(_id="other-" + names["_id"]).to_parquet(folder / owner / "ids.parquet")
    seal(folder)
    live.refresh()
    assert f"it knows 0% of that one's {len(names)} {owner}" in live.warnings[0]
    assert live.warnings[0] in capsys.readouterr().err and not live.swap_refused


def test_turning_a_link_swaps(folder, tmp_path):
    link, other = tmp_path / "current", shutil.copytree(folder, tmp_path / "other")
    link.symlink_to(folder)
    live = LiveBundle(link)
    turn_popularity_round(other)
    seal(other)
    link.unlink()
    link.symlink_to(other)
    live.refresh()
    assert np.array_equal(live.answers.bundle.files.array(layout.POPULARITY), np.load(other / layout.POPULARITY))


def test_a_route_whose_model_is_absent_says_so(folder):
    job = json.loads((folder / layout.JOB).read_text())
    (folder / layout.JOB).write_text(json.dumps(job | {"events": job["events"] | {"label": []}}))
    shutil.rmtree(folder / layout.RANKER_MODEL)
    shutil.rmtree((folder / layout.RETRIEVAL).parent)
    seal(folder)
    answers, request = LiveBundle(folder).answers, RecommendRequest(**REQUEST)
    with pytest.raises(InputError, match="no ranker"):
        answers.score(ScoreRequest(rows=[]))
    with pytest.raises(InputError, match="no retrieval model"):
        answers.recommend_at_once(request) or answers.recommend(request)


def test_what_stops_a_start_is_explained(folder, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match="another --port"):
        serve(folder, port=taken.getsockname()[1])
    turn_popularity_round(folder)
    with pytest.raises(InputError, match="damaged"):
        serve(folder, port=0)
    monkeypatch.setenv("TIERCEL_TOKEN", "")
    with pytest.raises(InputError, match="token is empty"):
        serve(folder, port=0)
