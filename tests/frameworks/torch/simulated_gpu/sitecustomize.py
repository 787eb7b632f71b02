"""With this folder on PYTHONPATH, every Python process takes the CPU for a GPU: see simulation.py.

SIMULATED_FAULT=crash ends any process that starts to capture a graph.
"""

import os
import sys
from importlib.machinery import PathFinder

os.environ["TRITON_INTERPRET"] = "1"


class AfterImport:
    """The order of imports decides what happens, so each of Tiercel's modules is changed as it loads."""

    @staticmethod
    def find_spec(name, path, target=None):
        if not name.startswith("tiercel.") or not (spec := PathFinder.find_spec(name, path)):
            return None
        run = spec.loader.exec_module

        def run_and_change(module):
            from simulation import simulate

            run(module)
            simulate(module, setattr)

        spec.loader.exec_module = run_and_change
        return spec


sys.meta_path.insert(0, AfterImport)
