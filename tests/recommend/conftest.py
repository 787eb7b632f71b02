"""The bundle whose answers can be worked out by hand, shared with tests/bundle."""

import runpy
from pathlib import Path

_fixtures = runpy.run_path(str(Path(__file__).parents[1] / "bundle" / "conftest.py"))
world, bundle, recommender = _fixtures["world"], _fixtures["bundle"], _fixtures["recommender"]
