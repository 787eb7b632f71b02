import re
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


def test_counted_pieces_show_the_time_left_and_a_step_within_them_is_silent(monkeypatch, capsys):
    monkeypatch.setattr(progress, "PLAIN_LINE_SECONDS", 0)
    monkeypatch.setattr(progress, "_diversions", [])
    for piece in progress.counted("reading", ["ab", "cde", "f"], 6, "letters"):
        assert "".join(progress.counted("spelling", piece, len(piece))) == piece
    lines = capsys.readouterr().err.splitlines()
    assert [re.sub(r"\d+ s left", "", line) for line in lines] == [f"reading: {n} of 6 letters, " for n in (2, 5)]


def test_steps_that_are_each_too_short_for_a_line_do_not_add_up_to_silence(monkeypatch, capsys):
    monkeypatch.setattr(progress, "PLAIN_LINE_SECONDS", 0.5)
    monkeypatch.setattr(progress, "_diversions", [])
    heard = ""
    with progress.waiting(lambda: "evaluating"):
        while "s left" not in heard:
            with progress.step("scanning", 4, "users") as advance:
                advance(1)
                time.sleep(0.02)
            heard += capsys.readouterr().err
    assert "scanning: 1 of 4 users, " in heard
