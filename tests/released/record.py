"""Records what a release writes and answers, for test_stored.py. Usage, with that release installed: record.py NAME

The job names files under /srv/shop, because a run folder's keys depend on its inputs' paths. Training needs only the
processed data, so the tests do not need that folder.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import pandas as pd
import yaml

SHOP = Path("/srv/shop")
SETTINGS = {"epochs": 2, "embedding_dim": 8, "batch_size": 4}


def answers(bundle, events):
    """Every kind of question that a bundle answers, as lists of rows."""
    from tiercel import Recommender

    model = Recommender.load(bundle)
    visitor = pd.DataFrame({"user_id": ["visitor"], "recent_items": [["item-0007", "item-0011"]], "age": [31]})
    frames = {
        "stored": model.recommend(k=3),
        "scanned": model.recommend(["user-0001", "nobody"], k=25, exclude=["item-0003"]),
        "visitor": model.recommend(visitor, k=5),
        "scores": model.score(pd.read_csv(events).head(40)),
        "similar": model.similar_items(["item-0007"], k=5),
        "vectors": model.user_embeddings(["user-0002"]).rename(columns=str),
    }
    return {name: json.loads(frame.to_json(orient="records")) for name, frame in frames.items()}


def shop_answers(bundle):
    """The same for the shop's job, which has event types, baskets, every signal and a ranker without a label."""
    from tiercel import Recommender

    model = Recommender.load(bundle)
    visitors = pd.DataFrame({"user_id": ["visitor", "user-0003"], "recent_items": [["item-0007", "item-0011"]] * 2})
    rows = pd.DataFrame({"user_id": "user-0001", "item_id": ["item-0001", "new"], "hour": 7, "weekday": 2})
    frames = {
        "stored": model.recommend([f"user-{number:04}" for number in range(1, 40)], k=3),
        "explained": model.recommend(["user-0001", "nobody"], k=25, where="price<60", explain=True),
        "visitors": model.recommend(visitors, k=5, context={"hour": 7, "weekday": 2, "device": "phone"}),
        "together": model.together(["item-0003", "item-0009"], k=5),
        "scores": model.score(rows.assign(device="phone")),
    }
    return {name: json.loads(frame.to_json(orient="records")) for name, frame in frames.items()}


def record_shop():
    from tiercel.sample.demo_files import write_sample

    job = write_sample(SHOP / "shop", users=200, items=96, events=6_000).with_name("shop.yaml")
    keys = [f"{section}.embedding_dim=8" for section in ("retrieval", "retrieval.sequence", "ranking")]
    keys += ["retrieval.epochs=1", "retrieval.sequence.epochs=20", "retrieval.rerank=true", "ranking.epochs=2"]
    run = [sys.executable, "-m", "tiercel", "run", job, "--run-dir", SHOP / "run", *(f"--set={key}" for key in keys)]
    subprocess.run(run, check=True)
    (SHOP / "run/bundle").rename(SHOP / "shop/bundle")
    for path in (SHOP / "shop").iterdir():
        if path.name not in ("bundle", "visits.csv", "catalogue.csv"):
            path.unlink()
    shutil.rmtree(SHOP / "run")
    (SHOP / "shop/answers.json").write_text(json.dumps(shop_answers(SHOP / "shop/bundle")))


def write_job():
    from tiercel.sample.demo_files import write_sample

    job = yaml.safe_load(write_sample(SHOP, users=80, items=60, events=2_500).read_text())
    for table in ("events", "users", "items"):
        job[table]["path"] = str(SHOP / job[table]["path"])
    job |= {"retrieval": {**SETTINGS, "rerank": True}, "ranking": SETTINGS}
    for name in ("sample.yaml", "shop.yaml", "visits.csv", "catalogue.csv"):
        (SHOP / name).unlink()
    (SHOP / "job.yaml").write_text(yaml.safe_dump(job, sort_keys=False))


def command(verb, run):
    return [sys.executable, "-m", "tiercel", verb, str(SHOP / "job.yaml"), "--run-dir", str(SHOP / run)]


def stop_within_the_first_epoch():
    shutil.copytree(SHOP / "finished/processed", SHOP / "stopped/processed")
    status = SHOP / "stopped/workers/rank-0.json"
    with subprocess.Popen([*command("train", "stopped"), "--set=training.checkpoint_seconds=0.001"]) as training:
        while not (status.exists() and any(SHOP.glob("stopped/checkpoints/retrieval/0000002*"))):
            time.sleep(0.01)
        os.kill(training.pid, signal.SIGTERM)
    shutil.rmtree(SHOP / "stopped/processed")


if __name__ == "__main__":
    write_job()
    subprocess.run(command("run", "finished"), check=True)
    stop_within_the_first_epoch()
    (SHOP / "answers.json").write_text(json.dumps(answers(SHOP / "finished/bundle", SHOP / "events.csv")))
    record_shop()
    with tarfile.open(Path(__file__).with_name(f"{sys.argv[1]}.tar.xz"), "w:xz") as archive:
        archive.add(SHOP, ".", filter=lambda entry: None if entry.name.endswith(".lock") else entry)
    shutil.rmtree(SHOP)
