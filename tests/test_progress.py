import time

from tiercel import progress


def test_work_of_unknown_length_says_which_phase_is_still_going(monkeypatch, capsys):
    monkeypatch.setattr(progress, "PLAIN_LINE_SECONDS", 0.5)
    monkeypatch.setattr(progress, "_diversions", [])
    heard, phase = "", "counting"
    with progress.waiting(lambda: phase):
        progress.say("a line")
        phase = "fitting"
        while "still going" not in heard:
            time.sleep(0.05)
            heard += capsys.readouterr().err
    assert heard.startswith("a line\nfitting: still going, after ")
