"""Run a command on one core, chosen by its Horovod rank. Usage: pinned.py COMMAND ..."""

import os
import sys

if __name__ == "__main__":
    rank = int(os.environ.get("HOROVOD_LOCAL_RANK") or os.environ.get("OMPI_COMM_WORLD_LOCAL_RANK") or 0)
    os.sched_setaffinity(0, {sorted(os.sched_getaffinity(0))[rank]})
    os.execv(sys.argv[1], sys.argv[1:])
