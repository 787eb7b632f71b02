"""Every name, argument, flag, key and route of each release is still there. surface.py made the records."""

import json
import runpy
from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def today():
    return runpy.run_path(str(HERE / "surface.py"))["surface"]()


@pytest.fixture(params=sorted(HERE.glob("*.json")), ids=lambda path: path.stem)
def released(request):
    return json.loads(request.param.read_text())


@pytest.mark.parametrize("kind", ["names", "flags", "job", "routes", "bodies"])
def test_nothing_released_is_gone(released, today, kind):
    for owner, members in released[kind].items():
        assert set(members) <= set(today[kind][owner]), owner


def test_a_released_call_means_what_it_meant(released, today):
    for name, parameters in released["python"].items():
        kept, added = today["python"][name][: len(parameters)], today["python"][name][len(parameters) :]
        assert kept == parameters, name
        assert all("=" in parameter for parameter in added), name
