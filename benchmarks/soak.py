"""Small real runs under seeded faults: signals, freezes, failed writes and damaged files.

A trial starts from a finished run, changes the job's seed, and runs it again under up to five faults, one at a time.
Each has to end in one clear error or in the weights of a run left alone, with a whole bundle in place throughout. A
last run without a fault has to reach those weights. `--first N --trials 1` repeats a trial's faults.
"""

import argparse
import importlib
import itertools
import json
import os
import random
import re
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import faults
from faults import Fault, Outcome
from tiercel.frameworks.tensorflow.devices import use_fast_cpu_kernels
from tiercel.sample.demo_files import write_sample
from tiercel.store.manifest import checksums
from tiercel.train.watchdog import heartbeat

FAULTS_A_TRIAL, SHARE_OF_DAMAGE = 5, 0.25
PATIENT_SECONDS = 25  # for the watchdog's slow phases, so that a freeze in one does not take three minutes
SETTINGS = (
    "retrieval.epochs=2",
    "retrieval.sequence.epochs=2",
    "ranking.epochs=2",
    "training.checkpoint_seconds=0.1",
    "training.stall_seconds=8",
)


class Failure(Exception):
    pass


class Soak:
    """One job in one framework, with the results of two clean runs to compare against."""

    def __init__(self, framework: str, scratch: Path) -> None:
        self._framework, self._folder, self._start = framework, scratch / "run", scratch / "start"
        self._job = write_sample(scratch / "data", users=150, items=60, events=2_500)
        self.counts: Counter[str] = Counter()
        self.moved = 0
        self._changes: Counter[str] = Counter()
        self._old = self._clean_run(seed=1)
        shutil.copytree(self._folder, self._start)
        self._changes.clear()
        self._new = self._clean_run(seed=2)

    def trial(self, rng: random.Random) -> None:
        """Raises a Failure that tells the trial's story."""
        shutil.rmtree(self._folder)
        shutil.copytree(self._start, self._folder)
        story: list[object] = []
        self._damaged: list[Path] = []
        self._is_bundle_damaged = False
        try:
            # Faults come in the order of the stages, since a stage that has finished is not run again.
            for area in sorted(rng.choices(range(len(faults.AREAS)), [3, 3, 3, 1], k=FAULTS_A_TRIAL)):
                story.append(fault := self._draw(list(faults.AREAS)[area], rng))
                finished = self._attempt(fault)
                if rng.random() < SHARE_OF_DAMAGE or finished:
                    story.append(self._damage(rng))
            if not self._attempt(None):
                raise Failure("the run without a fault did not finish")
        except Failure as failure:
            raise Failure("\n".join(map(str, [*story, failure]))) from None

    def _draw(self, area: str, rng: random.Random) -> Fault:
        # A stopped process that is not training has no watchdog, and waits to be continued like any other.
        kind = rng.choice([kind for kind in faults.KINDS if kind != "freeze" or area in ("checkpoints", "bundle")])
        number, delay = rng.randint(1, self._changes[area]), rng.choice([0, rng.random() / 4])
        return Fault(kind, area, number, delay, int(10 ** rng.uniform(1, 4.5)))

    def _damage(self, rng: random.Random) -> str:
        files = [path for path in sorted(self._folder.rglob("*")) if path.is_file() and path.stat().st_size]
        top = rng.choice(sorted({path.relative_to(self._folder).parts[0] for path in files}))
        path = rng.choice([path for path in files if path.relative_to(self._folder).parts[0] == top])
        faults.damage(path, how := rng.choice(faults.DAMAGES), rng)
        self.counts[f"damage: {how}"] += 1
        self._damaged.append(path)
        self._is_bundle_damaged |= top == "bundle"
        return f"{how} {path.relative_to(self._folder)}"

    def _attempt(self, fault: Fault | None) -> bool:
        """Preprocess and train. Returns whether both finished."""
        for command in ("preprocess", "train"):
            own = fault if fault and faults.AREAS[fault.area] == command else None
            outcome = self._run(command, 2, own)
            # Damage can make a file look like a user's own. The message says to move it, and so it is moved.
            while strange := [path for path in self._damaged if f"did not write {path}," in outcome.output]:
                strange[0].unlink()
                self.moved += 1
                outcome = self._run(command, 2, own)
            if own and outcome.struck:
                self.counts[own.kind] += 1
            self._judge(outcome, own if outcome.struck else None)
            if outcome.status:
                return False
        if self._weights() != self._new:
            raise Failure(f"the run finished without the weights of one left alone\n{outcome.output}")
        self._is_bundle_damaged = False
        return True

    def _judge(self, outcome: Outcome, fault: Fault | None) -> None:
        errors = re.findall(r"^error: .*", outcome.output, re.MULTILINE)
        sent = faults.SIGNALS.get(fault.kind, 0) if fault else 0
        by_our_signal = outcome.status in (-sent, 128 + sent)
        problem = None
        if outcome.hung:
            problem = "it hung, or left a process behind"
        elif "Traceback" in outcome.output:
            problem = "it printed a traceback"
        elif outcome.status and not by_our_signal and len(errors) != 1:
            problem = f"it ended with status {outcome.status} and {len(errors)} errors"
        elif outcome.status and (fault is None or fault.kind == "pause"):
            problem = "it failed with no fault to blame"
        elif not self._is_bundle_damaged and self._weights() not in (self._old, self._new):
            problem = "the bundle is neither the last good one nor the new one"
        if problem:
            raise Failure(f"{problem}\n{outcome.output[-2500:]}")

    def _run(self, command: str, seed: int, fault: Fault | None = None) -> Outcome:
        settings = (*SETTINGS, f"seed={seed}", f"training.framework={self._framework}")
        arguments = [command, str(self._job), f"--run-dir={self._folder}", *(f"--set={each}" for each in settings)]
        return faults.run([*arguments, "--device=cpu"], self._folder, fault)

    def _clean_run(self, seed: int) -> dict[str, str] | None:
        for command in ("preprocess", "train"):
            outcome = self._run(command, seed)
            if outcome.status:
                sys.exit(outcome.output)
            self._changes.update({area: n for area, n in outcome.changes.items() if faults.AREAS[area] == command})
        return self._weights()

    def _weights(self) -> dict[str, str] | None:
        """The checksums of the bundle's arrays and tables, or None unless all its files are whole."""
        bundle = self._folder / "bundle"
        try:
            listed = json.loads((bundle / "manifest.json").read_bytes())["checksums"]
        except (OSError, ValueError, KeyError):
            return None
        arrays = {name: value for name, value in listed.items() if name.endswith((".npy", ".npz", ".parquet"))}
        return arrays if checksums(bundle) == listed else None


def import_ahead(framework: str) -> None:
    """What every run would import, under the settings that it would import it with. Nothing here starts a thread."""
    os.environ.update(CUDA_VISIBLE_DEVICES="", TF_CPP_MIN_LOG_LEVEL="3", GOMP_SPINCOUNT="10000")
    use_fast_cpu_kernels()
    unused = {"tensorflow", "torch", "transformers", "horovod"} - {framework}
    sys.modules.update(dict.fromkeys(unused))  # type: ignore[arg-type]
    exporters = ["torch.onnx", "torch._dynamo", "onnxscript"] if framework == "torch" else []
    for name in ["tiercel.cli.main", "tiercel.prepare.views", framework, *exporters]:
        importlib.import_module(name)
    heartbeat.PATIENT_SECONDS = PATIENT_SECONDS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--framework", choices=["tensorflow", "torch"], default="tensorflow")
    parser.add_argument("--minutes", type=float, default=60, help="default: %(default)s")
    parser.add_argument("--trials", type=int, help="stop after so many")
    parser.add_argument("--first", type=int, default=0, help="the first trial's number, which is its seed")
    arguments = parser.parse_args()
    deadline, failed = time.monotonic() + 60 * arguments.minutes, []
    import_ahead(arguments.framework)
    with tempfile.TemporaryDirectory(prefix="tiercel-soak-") as scratch:
        soak = Soak(arguments.framework, Path(scratch))
        for number in itertools.islice(itertools.count(arguments.first), arguments.trials):
            try:
                soak.trial(random.Random(number))
            except Failure as failure:
                failed.append(number)
                print(f"Trial {number} FAILED:\n{failure}\n")
            print(f"After trial {number}: {soak.counts.total()} faults, {len(failed)} trials failed", flush=True)
            if time.monotonic() > deadline:
                break
    print(", ".join(f"{kind} {count}" for kind, count in sorted(soak.counts.items())))
    print(f"{soak.moved} damaged files had to be moved away, as their messages said.")
    sys.exit(f"These trials failed: {failed}" if failed else 0)


if __name__ == "__main__":
    main()
