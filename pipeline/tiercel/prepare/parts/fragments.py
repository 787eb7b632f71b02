"""One Parquet file from many tasks: each writes a fragment with `write_tables`, and one more task joins them."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from tiercel.prepare.executors.task_files import replacing
from tiercel.prepare.parts.balancing import open_writer


def fragment_paths(folder: Path, name: str, count: int) -> list[Path]:
    """Where each of `count` tasks writes."""
    return [folder / f"{name}-{number}.fragment" for number in range(count)]


def join_fragments(fragments: Sequence[Path], path: Path) -> None:
    """Write the fragments' rows, in order. Each of their tables becomes a row group, and one is held at a time."""
    with pa.OSFile(str(fragments[0])) as file:
        schema = pa.ipc.open_stream(file).schema
    with replacing(path, fragments[0].parent) as partial, open_writer(partial, schema) as writer:
        for fragment in fragments:
            with pa.OSFile(str(fragment)) as file:
                for batch in filter(len, pa.ipc.open_stream(file)):
                    writer.write_batch(batch)
