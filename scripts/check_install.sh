#!/usr/bin/env bash
# Install the wheel, and the last commit by its git URL, and convert with each outside the checkout.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
python=${PYTHON:-python3}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

"$python" -m pip wheel --quiet --no-deps --wheel-dir wheels "$checkout"
wheel=$(ls wheels/shardtool-*-py3-none-any.whl)
listing=$("$python" -m zipfile --list "$wheel")
grep -q 'shardtool/py.typed' <<<"$listing"
grep -q 'LICENSE' <<<"$listing"
printf 'id,name\n1,a\n2,b\n' >rows.csv

for source in "$wheel" "git+file://$checkout"; do
  rm -rf env out
  "$python" -m venv --without-pip env
  "$python" -m pip --python env/bin/python install --quiet "$source"
  env/bin/python -c 'import importlib.util, sys; sys.exit(bool(importlib.util.find_spec("tensorflow")))'
  for format in parquet tfrecord webdataset; do
    env/bin/shardtool convert rows.csv -o "out/$format" -f "$format" --num-shards 2 --quiet
    env/bin/shardtool cat "out/$format" --to csv | cmp - rows.csv
  done
  echo "Converts to all three formats: $source"
done
