#!/usr/bin/env bash
# Install the wheel, and the last commit by its git URL, and convert with each outside the checkout.
# The second install finds no C compiler.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
python=${PYTHON:-python3}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

"$python" -m pip wheel --quiet --no-deps --wheel-dir wheels "$checkout"
wheel=$(ls wheels/shardtool-*-cp311-abi3-*.whl)
listing=$("$python" -m zipfile --list "$wheel")
grep -q 'shardtool/py.typed' <<<"$listing"
grep -q 'native.abi3.so' <<<"$listing"
grep -q 'LICENSE' <<<"$listing"
printf 'id,name\n1,a\n2,b\n' >rows.csv
mkdir bin
ln -s "$(command -v git)" bin/
python=$("$python" -c 'import sys; print(sys.executable)')

for source in "$wheel" "git+file://$checkout"; do
  rm -rf env out
  "$python" -m venv --without-pip env
  PATH=$work/bin CC= "$python" -m pip --python env/bin/python install --quiet "$source"
  env/bin/python -c 'import importlib.util, sys; sys.exit(bool(importlib.util.find_spec("tensorflow")))'
  for format in parquet tfrecord webdataset; do
    env/bin/shardtool convert rows.csv -o "out/$format" -f "$format" --num-shards 2 --quiet
    env/bin/shardtool cat "out/$format" --to csv | cmp - rows.csv
  done
  echo "Converts to all three formats: $source"
done
