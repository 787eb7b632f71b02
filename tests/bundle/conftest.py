"""A bundle whose models are sums of look-ups, so that every answer can be worked out by hand."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pytest

from tiercel import Recommender
from tiercel.bundle.contents import Bundle
from tiercel.bundle.entities import Entities
from tiercel.bundle.retrieval import RetrievalModel
from tiercel.bundle.writing import write_bundle
from tiercel.encoding.encoder import Encoder, Rule
from tiercel.encoding.vocabulary import Vocabulary
from tiercel.evaluate import event_digests
from tiercel.features.registry import model_inputs
from tiercel.job.schema import Job
from tiercel.ranking.ordering import Ordering
from tiercel.recommend.stored_lists import store_ready_lists
from tiercel.signals.towers import Towers
from tiercel.store.event_log import EventLog

JOB = {
    "version": 1,
    "events": {
        "path": "s3://name:secret@bucket/events.dat",
        "csv": {"delimiter": "::", "columns": ["film", "viewer", "stars", "time", "device", "mood"]},
        "time": "time",
        "label": [{"column": "stars", "at_least": 4, "name": "liked"}, {"column": "stars", "kind": "regression"}],
        "where": {"column": "device", "none_of": "bot"},
        "categorical": ["device"],
    },
    "users": {"id": "viewer", "categorical": ["mood"], "history": {"last": 3}},
    "items": {"id": "id", "event_column": "film", "path": "films.csv", "numeric": ["price"]},
    "retrieval": {},
    "ranking": {},
}


class World:
    users = ("7", "007", str(2**55 + 1), "NA", 'say "hi", all')
    items = ("0002844", "=1+1", "two\nlines", " é ", *(str(n) for n in range(76)))  # the last is not in training
    seen = ((0, 1, 2, 3), (5,), (), tuple(range(77)), (9, 8))
    moods = ("calm", "wild", None, "calm", "wild")

    def __init__(self, root):
        self.root, rng = root, np.random.default_rng(0)
        self.known = {"viewer": self.users, "id": self.items[:-1], "mood": ("calm", "wild"), "device": ("tv", "phone")}
        self.tables = {n: rng.normal(size=(len(ids) + 3, 5)).astype("f") / 2 for n, ids in self.known.items()}
        self.tables["id"][0] = 0
        self.prices = rng.normal(size=len(self.items)).astype("f")
        self.popularity = rng.permutation(len(self.items)).astype("f")
        self.item_vectors = rng.normal(size=(len(self.items), 5)).astype("f")
        self.item_vectors[:, :4] /= np.linalg.norm(self.item_vectors[:, :4], axis=1, keepdims=True)
        self.user_vectors = np.array([self.user_vector(user) for user in self.users])
        self._encode()
        self._write_models()

    def row(self, name, value):
        known = self.known[name]
        return self.tables[name][1 if value is None else known.index(value) + 3 if value in known else 2]

    def seen_by(self, user):
        return [self.items[num] for num in self.seen[self.users.index(user)]] if user in self.users else []

    def user_vector(self, user, recent=(), **given):
        mood = given.get("mood", dict(zip(self.users, self.moods, strict=True)).get(user))
        history = [*self.seen_by(user), *recent][-3:]
        parts = [(place + 1) * self.row("id", item) for place, item in enumerate(history)]
        return sum(parts, self.row("viewer", user or "?") + self.row("mood", mood))

    def logit(self, user, item, device=None, price=0.0, **given):
        price = self.prices[self.items.index(item)] if item in self.items else price
        return float((self.user_vector(user, **given) + self.row("id", item) + self.row("device", device))[0] + price)

    def best(self, scores, k, without=()):
        return [self.items[num] for num in np.argsort(-scores) if self.items[num] not in without][:k]

    def bundle(self, folder, rerank_weight=0.0, retrieval=True, ranker=True, **sections):
        shutil.copytree(self.root / "models", folder / "models")
        if not ranker:
            shutil.rmtree(folder / "models/ranker")
        shutil.copytree(self.root / "encoding", folder / "encoding")
        event_digests.save_samples(folder / event_digests.FILE_NAME, {})
        model = RetrievalModel(
            Ordering(rerank_weight=rerank_weight, context_weight=rerank_weight),
            [Towers({"item_vectors": self.item_vectors, "trend": np.zeros(len(self.items))})],
            {"towers": self.user_vectors},
            self.popularity,
            {"popularity": self.popularity},
        )
        job = Job.model_validate({**JOB, "retrieval": retrieval if isinstance(retrieval, dict) else {}, **sections})
        features = [feature for feature in model_inputs(job) if feature.role != "streak"]
        contents = {"features": features, "entities": self.entities, "attributes": None, "metrics": {}}
        write_bundle(folder, key="k", job=job, **contents, retrieval=model if retrieval else None)
        if retrieval:
            store_ready_lists(Bundle(folder))
        return folder

    def _encode(self):
        rules = {name: Rule("categorical", name) for name in self.known}
        rules |= {"price": Rule("standard"), "id_history": Rule("multi_hot", "id", 3, "last")}
        encoder = Encoder(rules, {name: Vocabulary(pa.array(ids)) for name, ids in self.known.items()})
        encoder.save(self.root / "encoding")
        users = {"viewer": self.users, "mood": self.moods, "id_history": [self.seen_by(user) for user in self.users]}
        nums = np.concatenate(self.seen).astype(np.int32)
        log = EventLog.of_lengths(np.array(list(map(len, self.seen))), item_nums=nums, times=np.arange(len(nums)))
        items = encoder.encode(pa.table({"id": self.items, "price": self.prices}))
        users = encoder.encode(pa.table(users))
        self.entities = {  # The users come in two parts.
            "users": [
                Entities(
                    pa.array(self.users).take(part), {n: own[part] for n, own in users.items()}, events=log.take(part)
                )
                for part in np.split(np.arange(5), [2])
            ],
            "items": [Entities(pa.array(self.items), items)],
        }

    def _write_models(self):
        import tensorflow as tf

        def look_up(name, codes):
            return tf.gather(self.tables[name], codes)

        def query(viewer, mood, id_history):
            history = tf.reduce_sum(look_up("id", id_history) * [[1.0], [2.0], [3.0]], axis=1)
            return {"vector": look_up("viewer", viewer) + look_up("mood", mood) + history}

        def ranker(viewer, mood, id_history, id, device, price):
            vector = query(viewer, mood, id_history)["vector"] + look_up("id", id) + look_up("device", device)
            return {"first": tf.sigmoid(vector[:, 0] + price), "second": vector[:, 0] + price}

        specs = {name: tf.TensorSpec([None], tf.int32) for name in self.known}
        specs |= {"id_history": tf.TensorSpec([None, 3], tf.int32), "price": tf.TensorSpec([None])}
        for function, names in ((query, ["viewer", "mood", "id_history"]), (ranker, list(specs))):
            folder = self.root / "models" / function.__name__
            signature = tf.function(function, autograph=False).get_concrete_function(**{n: specs[n] for n in names})
            tf.saved_model.save(tf.Module(), str(folder), signature)
            (folder / "inputs.json").write_text(json.dumps({name: name for name in names}))
        (folder / "outputs.json").write_text(json.dumps({"liked": "first", "stars": "second"}))


@pytest.fixture(scope="session")
def world(tmp_path_factory):
    return World(tmp_path_factory.mktemp("world"))


@pytest.fixture(scope="session")
def bundle(world, tmp_path_factory):
    return world.bundle(tmp_path_factory.mktemp("bundle"))


@pytest.fixture(scope="session")
def recommender(bundle):
    return Recommender.load(bundle)
