# Every target sets up what it needs, in .venv and build/. Python 3.11 or later must be on the PATH.

PYTHON ?= python3
VENV   := .venv
BIN    := $(abspath $(VENV))/bin
PIP    := $(BIN)/python -m pip install --quiet
KERNEL := shardtool/_kernel/native.abi3.so
WITH_MINIO := SHARDTOOL_TEST_MINIO=$(abspath $(VENV))/minio/bin/minio
export PATH := $(BIN):$(PATH)
# Most of the frameworks' modules are never imported, so each is compiled when it first is.
PIP_LAZY := $(PIP) --no-compile
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-memory test-quick test-shapes test-kernel test-minio test-ray test-trainers \
	test-readers test-lowest test-install lint examples bench bench-steps clean
.DELETE_ON_ERROR:

demo: $(VENV)/.core  ## Convert some made-up click logs, and look at the result
	$(BIN)/python scripts/demo_logs.py build/demo/logs
	cd build/demo && shardtool convert 'logs/*.csv' -o out -f tfrecord --num-shards 8 --overwrite
	cd build/demo && shardtool inspect out
	cd build/demo && shardtool cat out -n 2 --columns label,i1,c1

test: $(VENV)/.test  ## The main tests, with S3 played by moto
	$(BIN)/pytest --quiet --numprocesses 3 --dist worksteal

test-memory: $(VENV)/.test  ## The memory bound, on jobs that are larger than their budget
	$(BIN)/pytest --quiet --numprocesses 2 --dist worksteal -m memory tests/end_to_end

test-quick: $(VENV)/.quick  ## Under a minute, with no TensorFlow, PyTorch or server
	$(BIN)/pytest --quiet --numprocesses auto --maxprocesses 4 \
		--ignore tests/end_to_end -m 'not (slow or s3 or trainers or readers)'

test-shapes: $(VENV)/.quick  ## The memory bound, on a few hundred awkward inputs. SEEDS=0:20 picks some
	$(BIN)/python scripts/awkward_shapes.py build/shapes --seeds $(or $(SEEDS),0:300)

# Python's own allocator would hide a read past the end of a small object.
test-kernel: $(VENV)/.quick  ## The kernel's tests under the sanitizers, and a build for aarch64
	$(PIP) --group kernel
	rm -rf build/sanitized && mkdir -p build/sanitized && cp -r shardtool build/sanitized
	CC=gcc $(BIN)/python scripts/build_kernel.py --output build/sanitized/$(KERNEL) \
		-O1 -g -Wall -Wextra -Werror -fsanitize=address,undefined -fno-sanitize-recover=all
	PYTHONPATH=$(abspath build/sanitized) PYTHONMALLOC=malloc ARROW_DEFAULT_MEMORY_POOL=system \
		ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 \
		LD_PRELOAD="$$(gcc -print-file-name=libasan.so) $$(gcc -print-file-name=libstdc++.so)" \
		$(BIN)/pytest --quiet --numprocesses 2 --capture=sys tests/kernel
	CC='$(BIN)/python -m ziglang cc -target aarch64-linux-gnu' \
		$(BIN)/python scripts/build_kernel.py --output build/aarch64/native.abi3.so

test-minio: $(VENV)/.test $(VENV)/minio/bin/minio  ## The S3 tests again, against MinIO
	$(WITH_MINIO) $(BIN)/pytest --quiet --numprocesses 2 -m 's3 and not ray'

test-ray: $(VENV)/.test  ## A real two-node cluster on loopback
	$(BIN)/pytest --quiet -m ray tests/end_to_end/test_ray.py

test-trainers: $(VENV)/.trainers  ## DDP, accelerate, Trainer, Lightning and Keras, on two ranks
	$(BIN)/pytest --quiet -m trainers tests/trainers

test-readers: $(VENV)/.readers $(VENV)/jdk/bin/java  ## Eleven stock readers, by kind of column
	JAVA_HOME=$(abspath $(VENV))/jdk/lib/jvm PATH=$$PATH:$(abspath $(VENV))/jdk/bin NO_GCE_CHECK=true \
		$(BIN)/pytest --quiet --numprocesses 2 -m readers tests/readers

test-lowest: $(VENV)/.core  ## The quick tests on the oldest libraries that we allow
	PYTHON=$(BIN)/python bash scripts/check_lowest.sh

test-install: $(VENV)/.core  ## The wheel and a git URL, each in a fresh environment
	PYTHON=$(BIN)/python bash scripts/check_install.sh

lint: $(VENV)/.lint  ## ruff, mypy and the layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

examples: $(VENV)/.trainers  ## The jobs of docs/examples, on made-up data. SCALE=1 is full size
	rm -rf build/examples
	$(BIN)/python scripts/run_examples.py build/examples --scale $(or $(SCALE),0.02)

bench: $(VENV)/.test $(VENV)-peers/.done $(VENV)/minio/bin/minio  ## About an hour and 8 GB. ONLY=regex picks cases
	$(PIP) tfrecord
	$(WITH_MINIO) $(BIN)/python scripts/bench.py build/bench --peers $(VENV)-peers/bin/python --only '$(ONLY)'
	$(BIN)/python scripts/bench_report.py build/bench/results.json build/bench

bench-steps: $(VENV)/.trainers $(VENV)-datatrove/.done $(VENV)/minio/bin/minio  ## Functions, joins, media and tokens
	$(PIP) --no-deps litdata
	env -u HF_HUB_OFFLINE $(BIN)/python scripts/fetch_tokenizers.py
	$(BIN)/python scripts/bench_map.py
	$(BIN)/python scripts/bench_joins.py build/bench/joins --peers $(VENV)-datatrove/bin/python
	$(BIN)/python scripts/bench_media.py build/bench/media
	$(BIN)/python scripts/bench_language.py
	$(WITH_MINIO) $(BIN)/python scripts/bench_loaders.py tokens
	$(BIN)/python scripts/bench_appends.py

clean:
	rm -rf $(VENV) $(VENV)-peers $(VENV)-datatrove build $(KERNEL)

# Installing compiles the kernel.
$(VENV)/.core: pyproject.toml $(wildcard shardtool/_kernel/*.[ch])
	$(PYTHON) -m venv $(VENV)
	$(PIP) 'pip>=25.1'
	$(PIP) --editable .
	$(BIN)/python -m compileall -q shardtool
	touch $@

$(VENV)/.quick: $(VENV)/.core
	$(PIP_LAZY) --group test-quick
	touch $@

# PyTorch first and by its version, so that no other package pulls in a build of its own choice.
$(VENV)/.test: $(VENV)/.core
	$(PIP_LAZY) torch==2.13.0
	$(PIP_LAZY) --editable '.[s3,text,media,tensorflow,torch,ray]' --group test
	touch $@

# TRL's and LitData's own requirements may pull in a build of PyTorch for CUDA.
$(VENV)/.trainers: $(VENV)/.test
	$(PIP_LAZY) --group trainers
	$(PIP_LAZY) --no-deps trl
	touch $@

$(VENV)/.readers: $(VENV)/.test
	$(PIP_LAZY) --group readers
	touch $@

$(VENV)/jdk/bin/java: | $(VENV)/.core
	micromamba create --yes --quiet --prefix $(abspath $(VENV))/jdk --channel conda-forge openjdk=21 go-nocgo

$(VENV)/.lint: $(VENV)/.core
	$(PIP_LAZY) --group lint
	touch $@

$(VENV)/minio/bin/minio: | $(VENV)/.core
	micromamba create --yes --quiet --prefix $(abspath $(VENV))/minio --channel conda-forge minio-server

# Apart from the product: tfx-bsl pins older versions of pyarrow and TensorFlow.
$(VENV)-peers/.done:
	$(PYTHON) -m venv $(VENV)-peers
	$(VENV)-peers/bin/pip install --quiet tfx-bsl duckdb polars webdataset h5py py-spy scikit-learn
	touch $@

$(VENV)-datatrove/.done:
	$(PYTHON) -m venv $(VENV)-datatrove
	$(VENV)-datatrove/bin/pip install --quiet datatrove duckdb pyarrow regex spacy tokenizers 'xxhash<4'
	touch $@
