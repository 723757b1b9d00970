#!/usr/bin/env bash
# Run the quick tests, and a few for each extra, with every dependency at its lower bound. Then
# install beside the latest mlflow, which has an upper bound on pyarrow.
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
for each in sum(project["optional-dependencies"].values(), project["dependencies"]):
    print(each.replace(">=", "=="))
PYTHON

install() {
  "$python" -m pip --python "$work/$1/bin/python" install --quiet --no-compile "$work"/*.whl "${@:2}"
}

# PyTorch comes from conda-forge, because its builds on PyPI bring gigabytes of CUDA.
micromamba create --yes --quiet --prefix "$work/old" --channel conda-forge python=3.11 \
  "pytorch-cpu=$(sed -n 's/^torch==//p' "$work/lowest.txt")" "$(grep '^numpy==' "$work/lowest.txt")"
sed -i '/^torch==/d' "$work/lowest.txt"
install old --requirement "$work/lowest.txt" --group test-quick 'moto[s3]' flask flask-cors
"$work/old/bin/pytest" --quiet --numprocesses 2 --ignore tests/end_to_end \
  -m 'not (slow or s3 or trainers or readers)'
"$work/old/bin/pytest" --quiet -m '' tests/end_to_end/test_{s3,loaders,ray}.py \
  -k 'both_ways or version_of or object_lock or next_time or types_arrive or without_a_cluster'

latest=$("$python" -m pip index versions mlflow | sed -n '1s/.*(\(.*\))/\1/p')
"$python" -m venv --without-pip "$work/beside"
install beside "mlflow==$latest"
printf 'id\n1\n' | "$work/beside/bin/shardtool" convert - -o "$work/out" --where 'id > 0'
echo "Converts beside mlflow $latest."
