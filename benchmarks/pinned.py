"""Run a command on one core, chosen by its local rank. Usage: pinned.py COMMAND ..."""

import os
import sys

if __name__ == "__main__":
    names = "HOROVOD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "LOCAL_RANK"
    rank = int(next(filter(None, map(os.environ.get, names)), 0))
    os.sched_setaffinity(0, {sorted(os.sched_getaffinity(0))[rank]})
    os.execv(sys.argv[1], sys.argv[1:])
