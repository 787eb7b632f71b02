import numpy as np

from tiercel.doctor.probing import probe_modules


def test_every_way_for_an_import_to_fail_is_reported_and_the_rest_still_probed(tmp_path, monkeypatch):
    sources = {
        "raises": "raise ValueError('bad build\\nmore lines')",
        "lacks_a_dependency": "import no_such_dependency",
        "crashes": "import os, signal; os.kill(os.getpid(), signal.SIGKILL)",
        "exits": "raise SystemExit(3)",
    }
    for name, source in sources.items():
        (tmp_path / f"{name}.py").write_text(source)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")

    probes = probe_modules([*sources, "no_such_package.part", "numpy"])

    assert {name: (probe.installed, probe.error) for name, probe in probes.items()} == {
        "raises": (True, "ValueError: bad build"),
        "lacks_a_dependency": (True, "ModuleNotFoundError: No module named 'no_such_dependency'"),
        "crashes": (True, "it ended the process: Killed"),
        "exits": (True, "it ended the process: status 3"),
        "no_such_package.part": (False, "ModuleNotFoundError: No module named 'no_such_package'"),
        "numpy": (True, ""),
    }
    assert probes["numpy"].version == np.__version__


def test_an_import_that_hangs_is_given_up_on(tmp_path, monkeypatch):
    (tmp_path / "hangs.py").write_text("import time; time.sleep(600)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    assert probe_modules(["hangs"], patience=0.3)["hangs"].error == "it did not finish in 0.3 s"
