"""Write the built-in sample and its job files."""

import io
from importlib.resources import files
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from tiercel.errors import InputError
from tiercel.sample.offers import draw_offers_slot
from tiercel.sample.shop import draw_shop
from tiercel.sample.visits import draw_catalogue, draw_visits

JOB_NAME, SHOP_JOB_NAME, OFFERS_JOB_NAME = JOB_NAMES = "sample.yaml", "shop.yaml", "offers.yaml"


def write_sample(folder: Path | str, users: int = 2_000, items: int = 600, events: int = 40_000, seed: int = 0) -> Path:
    """Returns the job file's path. Refuses, before writing anything, to replace a file that differs."""
    if users < 1 or items < 3 or events < 1:
        raise InputError(f"The sample needs at least 1 user, 3 items and 1 event; got {users}, {items} and {events}.")
    folder = Path(folder)
    shop = draw_shop(users, items, events, seed)
    contents = {
        folder / "users.parquet": _as_parquet(shop.users),
        folder / "items.csv": _as_csv(shop.items),
        folder / "events.csv": _as_csv(shop.events),
        folder / "catalogue.csv": _as_csv(draw_catalogue(shop, seed)),
        folder / "visits.csv": _as_csv(draw_visits(shop, events, seed)),
        **{folder / f"{name}.csv": _as_csv(own) for name, own in draw_offers_slot(shop, events, seed).items()},
        **{folder / name: files("tiercel.sample").joinpath(name).read_bytes() for name in JOB_NAMES},
    }
    try:
        missing = [path for path, content in contents.items() if not _is_already_written(path, content)]
        folder.mkdir(parents=True, exist_ok=True)
        for path in missing:
            _create(path, contents[path])
    except OSError as error:
        raise InputError(f"Cannot write the sample to {folder}: {error.strerror}. Name another folder.") from error
    return folder / JOB_NAME


def _is_already_written(path: Path, content: bytes) -> bool:
    if not path.exists() and not path.is_symlink():
        return False
    if path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content:
        return True
    raise InputError(f"{path} exists and differs from the sample's. Move it, or name another folder.")


def _create(path: Path, content: bytes) -> None:
    path.touch(exist_ok=False)
    try:
        path.write_bytes(content)
    except BaseException:
        path.unlink()  # the next attempt would take a torn file for the user's own
        raise


def _as_csv(table: pa.Table) -> bytes:
    buffer = io.BytesIO()
    pyarrow.csv.write_csv(table, buffer)
    return buffer.getvalue()


def _as_parquet(table: pa.Table) -> bytes:
    buffer = io.BytesIO()
    pq.write_table(table, buffer)
    return buffer.getvalue()
