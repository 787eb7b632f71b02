"""Train stock Merlin Models for one epoch and test it. Usage: stock_train.py WORKLOAD FOLDER LEARNING_RATE"""

import json
import sys
import time
from pathlib import Path

import merlin.models.tf as mm
import numpy as np
import nvtabular as nvt
import pandas as pd
import pyarrow as pa
import tensorflow as tf
from merlin.schema import Schema, Tags
from sklearn.metrics import roc_auc_score

from tiercel.search.exact import top_k
from workloads import BATCH_SIZES, DLRM_DIM, DLRM_LAYERS, SPLITS, TOWER_DIM, split_files

WARM_UP_STEPS = 10
PREDICT_BATCH = 16_384


def dlrm(schema: Schema) -> mm.Model:
    bottom, top = (mm.MLPBlock(list(DLRM_LAYERS)) for _ in range(2))
    output = mm.BinaryOutput("label")
    return mm.DLRMModel(schema, embedding_dim=DLRM_DIM, bottom_block=bottom, top_block=top, prediction_tasks=output)


def two_tower(schema: Schema) -> mm.Model:
    towers = []
    for side in (schema.select_by_tag(Tags.USER), schema.select_by_tag(Tags.ITEM)):
        tables = mm.Embeddings(side.select_by_tag(Tags.CATEGORICAL), dim=TOWER_DIM, sequence_combiner="mean")
        projection = mm.MLPBlock([TOWER_DIM], no_activation_last_layer=True)
        towers.append(mm.Encoder(mm.InputBlockV2(side, categorical=tables), projection))
    return mm.TwoTowerModelV2(*towers)


def fit(model: mm.Model, loader: mm.Loader, learning_rate: float) -> float:
    """Returns rows a second after warm-up."""
    if len(loader) < WARM_UP_STEPS + 2:
        sys.exit(f"Timing needs more than {WARM_UP_STEPS + 1} batches; use more rows.")
    ticks: list[float] = []
    model.compile(tf.keras.optimizers.Adagrad(learning_rate), metrics=[])
    stopwatch = tf.keras.callbacks.LambdaCallback(on_batch_end=lambda _, logs: ticks.append(time.perf_counter()))
    model.fit(loader, verbose=0, callbacks=[stopwatch])
    return loader.batch_size / float(np.diff(ticks[WARM_UP_STEPS:]).mean())


def auc(model: mm.Model, folder: Path) -> float:
    test = nvt.Dataset(str(folder / "stock/test"), engine="parquet")
    batches = [(labels, model(inputs)) for inputs, labels in mm.Loader(test, PREDICT_BATCH, shuffle=False)]
    labels, scores = (np.concatenate(column).ravel() for column in zip(*batches, strict=True))
    return float(roc_auc_score(labels, scores))


def recall_at_10(model: mm.Model, folder: Path) -> float:
    """As Tiercel measures it: for each test user, over the whole catalogue, with earlier items left out."""
    frames = {split: pd.concat(map(pd.read_parquet, split_files(folder, split))) for split in SPLITS}
    test = frames.pop("test")
    earlier = pd.concat(frames.values())
    catalogue = pd.concat([earlier, test]).drop_duplicates("item").sort_values("item", ignore_index=True)
    queries = test.drop_duplicates("user").reset_index(drop=True)

    def item_nums_of(events: pd.DataFrame) -> list[set[int]]:
        by_user = pd.Series(catalogue["item"].searchsorted(events["item"])).groupby(events["user"].to_numpy()).agg(set)
        return [by_user.get(user, set()) for user in queries["user"]]

    workflow = nvt.Workflow.load(str(folder / "stock/workflow"))

    def encode(tower: mm.Encoder, rows: pd.DataFrame) -> np.ndarray:
        loader = mm.Loader(workflow.transform(nvt.Dataset(rows)), PREDICT_BATCH, shuffle=False)
        return np.concatenate([tower(inputs) for inputs, _ in loader])

    seen = item_nums_of(earlier)
    vectors = encode(model.query_encoder, queries), encode(model.candidate_encoder, catalogue)
    lists, _ = top_k(*vectors, 10, exclude=pa.array(map(sorted, seen), pa.list_(pa.int32())))
    fresh = [chosen - known for chosen, known in zip(item_nums_of(test), seen, strict=True)]
    return float(np.mean([len(new.intersection(top)) / len(new) for new, top in zip(fresh, lists, strict=True) if new]))


def main(workload: str, folder: Path, learning_rate: float) -> None:
    tf.keras.utils.set_random_seed(0)
    train = nvt.Dataset(str(folder / "stock/train"), engine="parquet")
    build, test = {"clicks": (dlrm, auc), "lists": (two_tower, recall_at_10)}[workload]
    model = build(train.schema)
    speed = fit(model, mm.Loader(train, BATCH_SIZES[workload], shuffle=True), learning_rate)
    print(json.dumps({"rows_per_second": speed, "quality": test(model, folder), "train_rows": train.num_rows}))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), float(sys.argv[3]))
