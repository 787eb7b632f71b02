#!/usr/bin/env bash
# Run the main job as a user of an installed Tiercel would, away from the checkout.
# Usage: [BRIEFLY="--set ..."] main-job.sh VENV [RUN], where RUN is a finished run of the sample to check instead.
set -euo pipefail
PATH=$(realpath "$1")/bin:$PATH
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

tiercel doctor
tiercel demo
if (($# > 1)); then
    mkdir runs && cp -r "$2" runs/sample
else
    # shellcheck disable=SC2086
    tiercel run tiercel-demo/sample.yaml ${BRIEFLY:-}
fi
tiercel recommend runs/sample/bundle --k 5 --output recommendations.csv
tiercel score runs/sample/bundle tiercel-demo/events.csv --output scores.csv

python - <<'PYTHON'
import json
from pathlib import Path

import pandas as pd

metrics = json.loads(Path("runs/sample/metrics.json").read_text())
assert metrics["ranking"]["test"]["auc"] > 0.75, metrics["ranking"]["test"]
assert metrics["retrieval"]["test"]["recall@10"] > 0.15, metrics["retrieval"]["test"]
assert len(pd.read_csv("recommendations.csv")) == 5 * len(pd.read_parquet("tiercel-demo/users.parquet"))
assert len(pd.read_csv("scores.csv")) == len(pd.read_csv("tiercel-demo/events.csv"))
assert Path("runs/sample/report.html").stat().st_size > 0
PYTHON
