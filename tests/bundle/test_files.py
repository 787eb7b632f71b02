import hashlib
import json
import shutil
import subprocess
import sys

import pandas as pd
import pytest

from tiercel import InputError, Recommender
from tiercel.bundle import files


@pytest.fixture
def copy(bundle, tmp_path):
    return shutil.copytree(bundle, tmp_path / "moved")


def test_a_change_to_any_file_or_its_loss_is_refused(copy):
    paths = [path for path in copy.rglob("*") if path.is_file() and path.name != "manifest.json"]
    assert len(paths) > 20
    for path in paths:
        content = path.read_bytes()
        path.write_bytes(content[:-1] + b"\xa5")
        with pytest.raises(InputError, match=f"damaged: {path.relative_to(copy)} does not match its checksum"):
            Recommender.load(copy)
        path.unlink()
        with pytest.raises(InputError, match="is missing"):
            Recommender.load(copy)
        path.write_bytes(content)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 99}, "Upgrade Tiercel"),
        ({"checksums": {}}, "no checksum for job.json"),
        ({"checksums": None}, "no checksums"),
        ({"checksums": {"../elsewhere": "0"}}, "outside it"),
        ({"kind": "processed"}, "damaged"),
    ],
)
def test_a_manifest_that_cannot_be_trusted_is_refused(copy, change, message):
    manifest = copy / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | change))
    with pytest.raises(InputError, match=message):
        Recommender.load(copy)


def test_a_run_folder_points_to_its_bundle(tmp_path):
    (tmp_path / "bundle").mkdir()
    with pytest.raises(InputError, match=r"Did you mean .*bundle\?"):
        Recommender.load(tmp_path)


def test_a_bundle_that_is_replaced_while_it_is_read_gives_the_new_one(copy, tmp_path, monkeypatch):
    new = shutil.copytree(copy, tmp_path / "new")
    manifest = json.loads((new / "manifest.json").read_text())
    for name in manifest["checksums"]:
        (new / name).write_bytes(name.encode())
        manifest["checksums"][name] = hashlib.sha256(name.encode()).hexdigest()
    (new / "manifest.json").write_text(json.dumps(manifest))

    def swapping(content, pieces=files.pieces):
        if new.exists():
            shutil.rmtree(copy)
            new.rename(copy)
        return pieces(content)

    monkeypatch.setattr(files, "pieces", swapping)
    opened = files.BundleFiles(copy, whole=True)
    assert all(opened.content(name) == name.encode() for name in manifest["checksums"])


def test_a_loaded_bundle_outlives_its_folder(copy, recommender, monkeypatch):
    monkeypatch.setattr(files, "MAPPED_FROM_BYTES", 1)
    loaded = Recommender.load(copy)
    shutil.rmtree(copy)
    rows = pd.DataFrame({"viewer": ["7"], "film": ["1"], "recent_items": [["5"]]})
    assert loaded.score(rows).equals(recommender.score(rows))
    users = rows.drop(columns="film")
    assert loaded.recommend(users).equals(recommender.recommend(users))


def test_no_pickle_and_no_credentials(bundle):
    for path in (path for path in bundle.rglob("*") if path.is_file()):
        content = path.read_bytes()
        assert content[:1] != b"\x80" and b"'descr': '|O'" not in content and b"secret" not in content, path


def test_known_users_need_no_tensorflow_and_nothing_needs_merlin(bundle, monkeypatch):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL", raising=False)
    script = f"""
import sys, tiercel
assert "pandas" not in sys.modules
import pandas
model = tiercel.Recommender.load({str(bundle)!r})
model.recommend(["7", "stranger"]), model.similar_items("1")
model.recommend(pandas.DataFrame({{"viewer": [7], "mood": "calm"}}))
assert "tensorflow" not in sys.modules
model.score(pandas.DataFrame({{"viewer": [7], "film": [1]}}))
print(sorted({{"tensorflow", "merlin", "nvtabular", "dask"}} & set(sys.modules)))
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("['tensorflow']\n", "")
