"""A PostgreSQL server of its own, on loopback, for a benchmark or a test."""

import os
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PASSWORD = "a-secret-word"


def programs() -> Path | None:
    """The folder of PostgreSQL's programs. Debian keeps them off the PATH."""
    found = shutil.which("pg_ctl") or max(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"), default=None)
    return Path(found).resolve().parent if found else None


class Server:
    """It refuses to run as root, so root runs it as nobody."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._user, self._databases = folder, "nobody" if os.geteuid() == 0 else None, 0
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port = listener.getsockname()[1]
        (folder / "password").write_text(PASSWORD)
        if self._user:
            shutil.chown(folder, self._user)
        self._run(
            "initdb", "data", "--username=shop", "--pwfile=password", "--auth=scram-sha-256", "-NEUTF8", "--no-locale"
        )

    def start(self) -> None:
        options = f"-h 127.0.0.1 -p {self.port} -c unix_socket_directories="
        self._run("pg_ctl", "start", "--pgdata=data", "--log=log", "--wait", f"--options={options}")

    def crash(self) -> None:
        """Its clients are told nothing."""
        self._run("pg_ctl", "stop", "--pgdata=data", "--mode=immediate")

    def url(self, database: str = "postgres") -> str:
        return f"postgresql://shop:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_database(self) -> str:
        """The URL of an empty one."""
        self._databases += 1
        self.sql(self.url(), f"CREATE DATABASE shop_{self._databases}")
        return self.url(f"shop_{self._databases}")

    def psql(self, url: str, statement: str) -> list[str]:
        """The command that runs it through PostgreSQL's own client."""
        return [
            f"{programs()}/psql",
            url,
            "--no-psqlrc",
            "--no-align",
            "--tuples-only",
            "--quiet",
            "--command",
            statement,
        ]

    def sql(self, url: str, statement: str) -> list[str]:
        """The lines of the result."""
        return subprocess.run(
            self.psql(url, statement), check=True, stdout=subprocess.PIPE, text=True
        ).stdout.splitlines()

    def _run(self, program: str, *arguments: str) -> None:
        command = [f"{programs()}/{program}", *arguments]
        subprocess.run(command, cwd=self._folder, user=self._user, check=True, stdout=subprocess.DEVNULL, timeout=90)


@contextmanager
def running_server() -> Iterator[Server]:
    with tempfile.TemporaryDirectory(prefix="tiercel-postgresql-", dir="/tmp") as folder:
        server = Server(Path(folder))
        server.start()
        try:
            yield server
        finally:
            server.crash()
