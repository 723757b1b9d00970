#!/usr/bin/env bash
# Run the quick tests with each dependency at its lower bound. Then install beside the latest mlflow,
# which has an upper bound on pyarrow.
set -euo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-python3}
work=$PWD/build/lowest
rm -rf "$work" && mkdir -p "$work"
trap 'rm -rf "$work"' EXIT

"$python" -m pip wheel --quiet --no-deps --wheel-dir "$work" .
"$python" - >"$work/lowest.txt" <<'PYTHON'
import pathlib, tomllib
project = tomllib.loads(pathlib.Path("pyproject.toml").read_text())["project"]
for each in project["dependencies"] + project["optional-dependencies"]["text"]:
    print(each.replace(">=", "=="))
PYTHON

install() {
  "$python" -m venv --without-pip "$work/$1"
  "$python" -m pip --python "$work/$1/bin/python" install --quiet --no-compile "$work"/*.whl "${@:2}"
}

install old --requirement "$work/lowest.txt" --group test-quick
"$work/old/bin/pytest" --quiet --numprocesses 2 --ignore tests/end_to_end \
  -m 'not (slow or s3 or trainers or readers)'

latest=$("$python" -m pip index versions mlflow | sed -n '1s/.*(\(.*\))/\1/p')
install beside "mlflow==$latest"
printf 'id\n1\n' | "$work/beside/bin/shardtool" convert - -o "$work/out" --where 'id > 0'
echo "Converts beside mlflow $latest."
