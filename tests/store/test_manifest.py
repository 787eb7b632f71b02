import json

import pytest

from tiercel.errors import InputError
from tiercel.store.manifest import fast_checksums, read_manifest, write_manifest


def test_a_later_format_is_refused_and_another_kind_is_not_read(tmp_path):
    write_manifest(tmp_path, "bundle", 2, "key", {})
    assert read_manifest(tmp_path, "processed", 1) is None
    with pytest.raises(InputError, match="Upgrade Tiercel"):
        read_manifest(tmp_path, "bundle", 1)


@pytest.mark.parametrize(
    ("kind", "folder", "unread"),
    [
        ("processed", "processed", []),
        ("bundle", "bundle", ["tiercel", "users", "items"]),
        ("checkpoint", "checkpoints/ranking/00000002", []),
    ],
)
def test_a_manifest_that_lacks_a_key_counts_as_damaged(released, kind, folder, unread):
    path = released.root / folder / "manifest.json"
    whole = json.loads(path.read_text())
    assert read_manifest(path.parent, kind, 1) == whole
    for lacking in whole.keys() - unread:
        path.write_text(json.dumps({name: value for name, value in whole.items() if name != lacking}))
        assert read_manifest(path.parent, kind, 1) is None, lacking


def test_a_checkpoint_whose_state_was_changed_is_not_read(tmp_path):
    write_manifest(tmp_path, "checkpoint", 1, "key", {"checksums": {}, "arrays": {}, "state": {"step": 17, "at": (1,)}})
    assert read_manifest(tmp_path, "checkpoint", 1)["state"]["step"] == 17
    path = tmp_path / "manifest.json"
    path.write_text(path.read_text().replace('"step": 17,', ""))
    assert read_manifest(tmp_path, "checkpoint", 1) is None


def test_fast_checksums_give_the_published_check_value(tmp_path):
    (tmp_path / "file").write_text("123456789")
    assert fast_checksums(tmp_path) == {"file": "e3069283"}
