import subprocess
import sys

PROGRAM = """
import signal, time
from tiercel.cli import main

class Garbage:
    def __del__(self):
        {finaliser}

def doctor():
    Garbage()
    time.sleep({seconds})
    print("went on")

signal.signal(signal.SIGINT, signal.default_int_handler)
main.doctor = doctor
main.main()
"""


def run_with(finaliser, seconds):
    program = PROGRAM.format(finaliser=finaliser, seconds=seconds)
    return subprocess.run([sys.executable, "-c", program, "doctor"], capture_output=True, text=True)


def test_ctrl_c_in_a_finaliser_still_stops_the_command():
    ended = run_with("signal.raise_signal(signal.SIGINT)", seconds=20)
    assert (ended.returncode, ended.stdout) == (130, "")
    assert "Traceback" not in ended.stderr


def test_any_other_error_in_a_finaliser_is_shown_and_stops_nothing():
    ended = run_with("1 / 0", seconds=0)
    assert (ended.returncode, ended.stdout) == (0, "went on\n")
    assert "ZeroDivisionError" in ended.stderr
