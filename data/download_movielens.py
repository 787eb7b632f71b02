"""Download a MovieLens archive and unpack its tables. Usage: python3 download_movielens.py URL FOLDER"""

import http.client
import shutil
import sys
import tempfile
import zipfile
import zlib
from pathlib import Path, PurePosixPath
from urllib.request import urlopen

TABLES = {"ratings.csv", "movies.csv"}
TERMS = "README.txt"
STALL_SECONDS = 60


def download(url: str, folder: Path) -> None:
    """`folder` appears whole or not at all."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        archive, staging = Path(scratch, "archive.zip"), Path(scratch, "tables")
        with urlopen(url, timeout=STALL_SECONDS) as response, archive.open("wb") as file:
            shutil.copyfileobj(response, file)
        staging.mkdir()
        unpack(archive, staging)
        staging.rename(folder)


def unpack(archive: Path, folder: Path) -> None:
    with zipfile.ZipFile(archive) as zipped:
        members = {PurePosixPath(member).name: member for member in zipped.namelist()}
        if missing := TABLES - members.keys():
            raise ValueError(f"it has no {' or '.join(sorted(missing))}; choose ml-latest-small or ml-25m")
        for name in members.keys() & {*TABLES, TERMS}:
            with zipped.open(members[name]) as source, (folder / name).open("wb") as target:
                shutil.copyfileobj(source, target)


def main(url: str, folder: Path) -> None:
    if folder.exists():
        print(f"{folder} exists and is left as it is. Move it away to download again.")
        return
    print(f"Downloading {url}", flush=True)
    try:
        download(url, folder)
    except (OSError, ValueError, zipfile.BadZipFile, zlib.error, http.client.HTTPException) as error:
        sys.exit(f"error: could not get MovieLens from {url}: {error}. Nothing was written; see data/README.md.")
    print(f"MovieLens is in {folder}. Read its terms of use in {TERMS}.")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
