"""Baselines for training on one GPU. Usage: gpu_baselines.py stock|plain|towers PROCESSED SIZE

stock   Merlin's own PyTorch DLRM, fed by its own loader under Lightning, as its documentation shows
plain   a DLRM as one writes it by hand: a sparse table for each column, and every row already on the GPU
towers  likewise by hand, a two-tower model of the shape that Tiercel gives `lists`

Each prints its rows a second after warm-up.
"""

import json
import sys
import time
import warnings
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
import torch
from torch import nn
from torch.nn import functional

from workloads import BATCH_SIZES, CATEGORIES, COUNTS, GPU_SIZES, TOWER_DIM

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
WARM_UP_STEPS, TIMED_STEPS = 20, 200


def now() -> float:
    """The time, once the GPU has done all that was asked of it."""
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def stock(processed: Path, size: dict[str, Any]) -> float:
    """Rows a second of Merlin's DLRM."""
    warnings.simplefilter("ignore")
    import merlin.models.torch as mm
    import pytorch_lightning as lightning
    from merlin.dataloader.torch import Loader
    from merlin.io import Dataset

    times = []

    class Stopwatch(lightning.Callback):
        def on_train_batch_end(self, *arguments: Any) -> None:
            times.append(time.perf_counter())

    parts = Dataset(str(processed / "train"), engine="parquet", cpu=True)
    blocks = mm.MLPBlock(size["bottom"]), mm.MLPBlock(size["top"])
    label = mm.BinaryOutput(parts.schema["label"], metrics=[])
    model: Any = mm.DLRMModel(parts.schema, size["embedding_dim"], *blocks, output_block=label)
    model.configure_optimizers = lambda: torch.optim.Adagrad(model.parameters(), lr=0.01)
    model.setup = model.teardown = lambda stage: None  # They fail from Python 3.11 on. `initialize` does their work.
    trainer = lightning.Trainer(
        devices=1,
        max_epochs=1,
        max_steps=WARM_UP_STEPS + TIMED_STEPS,
        precision="bf16-mixed" if size["mixed_precision"] else "32-true",
        callbacks=[Stopwatch()],
        barebones=True,
    )
    with Loader(parts, size["batch_size"], shuffle=True) as loader:
        model.initialize(loader)
        trainer.fit(model, loader)
    timed = times[min(WARM_UP_STEPS, len(times) // 2) :]
    return size["batch_size"] * (len(timed) - 1) / (timed[-1] - timed[0])


def plain(processed: Path, size: dict[str, Any]) -> float:
    """Rows a second of a hand-written DLRM."""
    columns, dim = on_device(*sorted(processed.glob("train/*.parquet"))), size["embedding_dim"]
    counts, codes = (torch.stack([columns[name] for name in names], 1) for names in (COUNTS, CATEGORIES))
    pairs = torch.triu_indices(len(CATEGORIES) + 1, len(CATEGORIES) + 1, 1, device=DEVICE)
    tables = nn.ModuleList(table_for(dim, columns[name]) for name in CATEGORIES)
    bottom = layers(len(COUNTS), *size["bottom"])
    top = nn.Sequential(layers(dim + pairs.shape[1], *size["top"]), nn.Linear(size["top"][-1], 1))

    def loss(rows: torch.Tensor) -> torch.Tensor:
        with torch.autocast(DEVICE, torch.bfloat16, enabled=size["mixed_precision"]):
            numbers = bottom(counts[rows])
            embedded = [table(own).to(numbers.dtype) for table, own in zip(tables, codes[rows].unbind(1), strict=True)]
            fields = torch.stack([numbers, *embedded], 1)
            logits = top(torch.cat([numbers, fields.bmm(fields.mT)[:, pairs[0], pairs[1]]], 1))
        return functional.binary_cross_entropy_with_logits(logits[:, 0].float(), columns["label"][rows].float())

    return timed([tables, bottom, top], loss, len(codes), size["batch_size"])


def towers(processed: Path, size: dict[str, Any]) -> float:
    """Rows a second of a hand-written two-tower: pooled lists, a network for numbers, and mixed negatives."""
    events, items = on_device(*sorted(processed.glob("train/*.parquet"))), on_device(processed / "items.parquet")
    user, genre = table_for(TOWER_DIM, events["user"]), table_for(TOWER_DIM, items["genres"])
    item = table_for(TOWER_DIM, items["item"], events["history"])
    numbers = nn.Sequential(layers(1, 2 * TOWER_DIM), nn.Linear(2 * TOWER_DIM, TOWER_DIM))
    mixes = nn.ParameterList([torch.ones(4, 1), torch.ones(2, 1)])
    ages = torch.arange(events["history"].shape[1], device=DEVICE).flip(0)
    decays = torch.exp(-ages / torch.tensor([[3.0], [12.0], [torch.inf]], device=DEVICE))
    log_q = torch.bincount(events["item"], minlength=item.num_embeddings).log1p()

    def pooled(table: nn.Embedding, codes: torch.Tensor, weights: torch.Tensor | float) -> torch.Tensor:
        shares = (codes != 0)[:, None] * weights
        return shares / shares.sum(2, keepdim=True).clamp(min=1e-6) @ table(codes)

    def loss(rows: torch.Tensor) -> torch.Tensor:
        fields = torch.cat([user(events["user"][rows])[:, None], pooled(item, events["history"][rows], decays)], 1)
        queries = functional.normalize(functional.dropout((fields * mixes[0]).sum(1), 0.2))
        sampled = torch.randint(len(items["item"]), [256], device=DEVICE)
        own = {name: torch.cat([events[name][rows], column[sampled]]) for name, column in items.items()}
        fields = torch.cat([item(own["item"])[:, None], pooled(genre, own["genres"], 1.0)], 1)
        candidates = functional.normalize((fields * mixes[1]).sum(1) + numbers(own["popularity"][:, None]))
        logits = queries @ candidates.T / 0.12 - log_q[own["item"]]
        return functional.cross_entropy(logits, torch.arange(len(rows), device=DEVICE))

    return timed([user, item, genre, numbers, mixes], loss, len(events["item"]), BATCH_SIZES["lists"])


def on_device(*files: Path) -> dict[str, torch.Tensor]:
    """Every feature and label, with lists as [rows, length]."""
    table, columns = pq.read_table(list(files)), {}
    for name in (name for name in table.column_names if not name.startswith("_")):
        array = table[name].combine_chunks()
        values = array.flatten().to_numpy().reshape(len(array), -1) if array.type.num_fields else np.asarray(array)
        columns[name] = torch.tensor(values, device=DEVICE)
    return columns


def table_for(dim: int, *codes: torch.Tensor) -> nn.Embedding:
    """A sparse table that holds these codes."""
    return nn.Embedding(max(int(each.max()) for each in codes) + 1, dim, sparse=True, device=DEVICE)


def layers(*widths: int) -> nn.Sequential:
    """Linear layers between these widths, each with a ReLU."""
    return nn.Sequential(*(nn.Sequential(nn.Linear(*pair), nn.ReLU()) for pair in pairwise(widths)))


def timed(modules: list[nn.Module], loss: Callable[[torch.Tensor], torch.Tensor], rows: int, batch: int) -> float:
    """Trains with Adagrad on rows drawn at random."""
    optimizer = torch.optim.Adagrad(nn.ModuleList(modules).to(DEVICE).parameters(), lr=0.01)
    for step in range(WARM_UP_STEPS + TIMED_STEPS):
        if step == WARM_UP_STEPS:
            started = now()
        optimizer.zero_grad()
        loss(torch.randint(rows, [batch], device=DEVICE)).backward()
        optimizer.step()
    return batch * TIMED_STEPS / (now() - started)


if __name__ == "__main__":
    torch.backends.cuda.matmul.allow_tf32 = True
    baseline = {"stock": stock, "plain": plain, "towers": towers}[sys.argv[1]]
    print(json.dumps({"rows_per_second": baseline(Path(sys.argv[2]), GPU_SIZES[sys.argv[3]])}))
