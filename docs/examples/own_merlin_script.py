"""A Merlin script of your own, with Tiercel's operators and loader in place of the stock ones.

tiercel demo sample
python own_merlin_script.py preprocess sample parts
horovodrun -np 2 python own_merlin_script.py train parts
"""

import sys
from pathlib import Path

import nvtabular as nvt
import pandas as pd
from merlin.schema import Tags

from tiercel import ops


def preprocess(sample: str, parts: str) -> None:
    events = pd.read_csv(Path(sample, "events.csv"))
    events["liked"] = (events["rating"] >= 4).astype("float32")
    categories = ["user_id", "item_id", "device"] >> ops.Categorify()
    numbers = ["discount"] >> ops.FillMissing() >> ops.Normalize(out_dtype="float32")
    label = ["liked"] >> nvt.ops.AddTags([Tags.TARGET, Tags.BINARY_CLASSIFICATION])
    # Three files do not divide among two ranks, which hangs the stock loader.
    nvt.Workflow(categories + numbers + label).fit_transform(nvt.Dataset(events, npartitions=3)).to_parquet(parts)


def train(parts: str) -> None:
    import merlin.models.tf as mm  # Starts Horovod, so it comes before the loader is made.
    import tensorflow as tf

    from tiercel.loader import Loader

    loader = Loader(parts, batch_size=256)  # The batch is global: each rank gets its share.
    model = mm.DLRMModel(
        loader.output_schema,
        embedding_dim=8,
        bottom_block=mm.MLPBlock([16, 8]),
        top_block=mm.MLPBlock([16]),
        prediction_tasks=mm.BinaryOutput("liked"),
    )
    # Stock `compile` multiplies a legacy optimizer's learning rate by the number of ranks.
    model.compile(tf.keras.optimizers.legacy.Adam(0.005))
    losses = model.fit(loader, epochs=3, verbose=0).history["loss"]
    print(f"rank {loader.global_rank}: {len(loader)} steps an epoch, loss {losses[0]:.3f} to {losses[-1]:.3f}")


if __name__ == "__main__":
    {"preprocess": preprocess, "train": train}[sys.argv[1]](*sys.argv[2:])
