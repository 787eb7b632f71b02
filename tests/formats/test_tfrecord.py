import subprocess
import sys

import pytest

from tiercel.errors import InputError

KINDS = {"user": "id", "item": "id", "price": "number", "click": "flag", "seen": "id_list", "time": "time"}
ROWS = [("007", str(2**55 + 1), 2.5, 1, ["1", "2"], 1_700_000_000 * 10**6), ("é", "-3", None, 0, ["5"], None)]


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    """Written by TensorFlow itself, plain and in both of its compressions."""
    import tensorflow as tf

    examples = [
        {"user": [b"007"], "item": [2**55 + 1], "price": [2.5], "click": [1], "seen": [1, 2], "time": [1_700_000_000]},
        {"user": ["é".encode()], "item": [-3], "price": [], "click": [0], "seen": [5]},
    ]
    folder = tmp_path_factory.mktemp("records")
    for compression in ("", "GZIP", "ZLIB"):
        with tf.io.TFRecordWriter(str(folder / f"data{compression}"), compression) as writer:
            for values in examples:
                example = tf.train.Example()
                for name, items in values.items():
                    kind = {"user": "bytes_list", "price": "float_list"}.get(name, "int64_list")
                    getattr(example.features.feature[name], kind).value.extend(items)
                writer.write(example.SerializeToString())
    return folder


def test_plain_and_compressed_files(records, read):
    assert read(records, KINDS) == ROWS * 3


def test_reading_does_not_import_tensorflow(records):
    code = "import sys; from tiercel.formats.tables.opening import column_names; print(column_names(sys.argv[1], None), 'tensorflow' in sys.modules)"  # noqa: E501
    printed = subprocess.run([sys.executable, "-c", code, records], capture_output=True, text=True, check=True).stdout
    assert printed == f"{sorted(KINDS)} False\n"


def test_damage_is_found_by_checksum(records, read, write):
    whole = (records / "data").read_bytes()
    flipped = write(whole.replace(b"007", b"008"))
    with pytest.raises(InputError, match=r"record 1: .*checksum"):
        read(flipped, {"user": "id"})
    assert read(flipped, {"user": "id"}, max_bad_rows=1) == [("é",)]
    with pytest.raises(InputError, match="record 2 is cut off"):
        read(write(whole[:-3]), KINDS)
