import gzip
import json
import os
import pickle
import subprocess
import sys
import urllib.request

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tiercel.errors import InputError
from tiercel.formats.tables.fingerprint import inputs_key
from tiercel.job.schema import Job
from tiercel.propose.job_file import propose_job

SECRET = "dummy/secret+value"


@pytest.fixture(scope="module")
def endpoint():
    pytest.importorskip("s3fs", reason="needs the s3 extra")
    server = pytest.importorskip("moto.server", reason="needs moto").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield "http://{}:{}".format(*server.get_host_and_port())
    server.stop()


@pytest.fixture
def s3(endpoint, monkeypatch):
    """An empty bucket. Every client is given the loopback server and dummy credentials, and may ask nowhere else."""
    for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    settings = {
        "ENDPOINT_URL": endpoint,
        "ACCESS_KEY_ID": "dummy-key",
        "SECRET_ACCESS_KEY": SECRET,
        "EC2_METADATA_DISABLED": "true",
        "REGION": "us-east-1",
        "EC2_METADATA_SERVICE_ENDPOINT": endpoint,
        "METADATA_ENDPOINT": endpoint,
        "CONFIG_FILE": os.devnull,
        "SHARED_CREDENTIALS_FILE": os.devnull,
    }
    for name, value in settings.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    storage = fsspec.filesystem("s3", skip_instance_cache=True, client_kwargs={"endpoint_url": endpoint})
    storage.mkdir("logs")
    yield storage
    storage.rm("logs", recursive=True)


def test_a_file_a_folder_and_a_glob(s3, read):
    s3.pipe("logs/one.csv.gz", gzip.compress(b"id;n\n007;1,5\n"))
    s3.pipe("logs/spark/_SUCCESS", b"x")
    for day in (10, 2):
        with s3.open(f"logs/spark/day={day}/part-0.parquet", "wb") as file:
            pq.write_table(pa.table({"n": [day * 2]}), file)
    assert read("s3://logs/one.csv.gz", {"id": "id", "n": "number"}) == [("007", 1.5)]
    for url in ("s3://logs/spark", "s3a://logs/spark/", "s3://logs/spark/*/*.parquet", "s3://logs/spark/day=*"):
        assert read(url, {"day": "id", "n": "number"}) == [("2", 4), ("10", 20)]


@pytest.fixture
def allow_only(s3, endpoint, monkeypatch, tmp_path):
    """Makes the server check who asks. The one user's key is then only in a profile, which only s3fs is told of."""
    import boto3

    def check_after(requests):
        request = urllib.request.Request(f"{endpoint}/moto-api/reset-auth", requests, {"Content-Type": "text/plain"})
        urllib.request.urlopen(request).close()

    def allow(*actions):
        iam, user = boto3.Session().client("iam", "us-east-1", endpoint_url=endpoint), {"UserName": tmp_path.name}
        iam.create_user(**user)
        policy = {"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": actions, "Resource": "*"}]}
        iam.put_user_policy(**user, PolicyName="reading", PolicyDocument=json.dumps(policy))
        key = iam.create_access_key(**user)["AccessKey"]
        (tmp_path / "keys").write_text(
            f"[own]\naws_access_key_id={key['AccessKeyId']}\naws_secret_access_key={key['SecretAccessKey']}\n"
        )
        monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "keys"))
        monkeypatch.setitem(fsspec.config.conf, "s3", {"profile": "own"})
        check_after(b"0")

    yield allow
    check_after(b"inf")


def test_a_file_that_may_be_read_but_not_listed(s3, allow_only, read):
    with s3.open("logs/t/a.parquet", "wb") as file:
        pq.write_table(pa.table({"n": [1]}), file)
    allow_only("s3:GetObject", "s3:HeadObject")
    assert read("s3://logs/t/a.parquet", {"n": "id"}) == [("1",)]
    with pytest.raises(InputError, match="s3://logs/t"):
        read("s3://logs/t", {"n": "id"})


def test_a_delta_table_is_read_with_the_endpoint_and_the_credentials_of_s3fs(s3, read, tmp_path, monkeypatch):
    deltalake = pytest.importorskip("deltalake", reason="needs the delta extra")
    for number in (1, 2):
        rows = pa.table({"n": [number], "day": ["a"]})
        deltalake.write_deltalake(tmp_path / "table", rows, mode="overwrite", partition_by="day")
    s3.put(str(tmp_path / "table"), "logs/table", recursive=True)
    (tmp_path / "keys").write_text("[own]\naws_access_key_id=own-key\naws_secret_access_key=own-secret\n")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "keys"))
    monkeypatch.setitem(fsspec.config.conf, "s3", {"profile": "own"})
    keys, opening = [], deltalake.DeltaTable

    def recording(name, storage_options):
        keys.append(storage_options["AWS_ACCESS_KEY_ID"])
        return opening(name, storage_options=storage_options)

    monkeypatch.setattr(deltalake, "DeltaTable", recording)
    for url in ("s3://logs/table", "s3://logs/table/day=a", "s3://url-key:x@logs/table/day=*"):
        assert read(url, {"n": "id"}) == [("2",)]
    assert keys == ["own-key", "own-key", "url-key"]


def test_a_rewritten_object_changes_the_key(s3):
    job = Job.model_validate({"version": 1, "events": {"path": "s3://logs/a.csv"}})
    s3.pipe("logs/a.csv", b"n\n1\n")
    before = inputs_key(job)
    assert inputs_key(job) == before
    s3.pipe("logs/a.csv", b"n\n2\n")
    assert inputs_key(job) != before


def test_credentials_in_a_url_go_no_further(s3, opened, capsys):
    base = f"s3://dummy-key:{SECRET}@logs"
    s3.pipe("logs/t/a.csv", b"user,item\n1,2\n1,x\n")
    table = opened(f"{base}/t", {"item": "number"}, max_bad_rows=1)
    assert table.rows == 1
    shown = [table.bad_rows_file.read_text(), str(pickle.dumps(table.pieces)), propose_job(f"{base}/t")]
    for url, name in ((f"{base}/t", "item"), (f"{base}/t", "absent"), (f"{base}/gone", "item"), (f"{base}2/t", "item")):
        with pytest.raises(InputError, match="s3://logs") as refusal:
            opened(url, {name: "number"})
        shown.append(str(refusal.value))
    assert not [text for text in (*shown, *capsys.readouterr()) if "dummy" in text]


def test_any_fsspec_file_system(read):
    storage = fsspec.filesystem("memory")
    storage.pipe("/tiercel-test/a.jsonl", b'{"n": 1}\n')
    assert read("memory://tiercel-test", {"n": "id"}) == [("1",)]
    storage.rm("/tiercel-test", recursive=True)
    with pytest.raises(InputError, match="nonsense"):
        read("nonsense://a/b", {"n": "id"})


def test_without_the_extra_it_names_the_command():
    code = "import sys; sys.modules['s3fs'] = None; from tiercel.cli.main import main; main()"
    result = subprocess.run([sys.executable, "-c", code, "init", "s3://logs/a.csv"], capture_output=True, text=True)
    assert result.returncode == 2 and 'pip install ".[s3]"' in result.stderr
