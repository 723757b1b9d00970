# Five data-prep targets to copy into your own Makefile. See recipes.md.

DATA ?= data
OUT  ?= out

# --overwrite lets a changed input replace the dataset. The old one stays until the new is whole.
CONVERT = shardtool convert --overwrite

.DELETE_ON_ERROR:
.PHONY: all features-torch clicks-keras corpus-stream

all: $(foreach name,features events scenes clicks corpus,$(OUT)/$(name)/.manifest.json)

# 1. Wide float Parquet: drop columns, cast to float16, split, statistics, then PyTorch.
$(OUT)/features/.manifest.json: $(DATA)/features.parquet
	$(CONVERT) $< -o $(@D) --drop time_id,investment_id --cast 'f_*=float16' \
		--split train=0.9,val=0.1 --split-key investment_id --stats

define FEATURES_TORCH
import torch, shardtool
train = shardtool.open("$(OUT)/features", split="train")
names = [name for name in train.schema.names if name.startswith("f_")]
for batch in torch.utils.data.DataLoader(train.to_torch(512, shuffle=True), batch_size=None):
    x, y = torch.stack([batch[name] for name in names], dim=1), batch["target"]
print("last batch:", x.shape, x.dtype, y.shape)
endef
export FEATURES_TORCH
features-torch: $(OUT)/features/.manifest.json
	python -c "$$FEATURES_TORCH"

# 2. One giant row group: see the trouble, rechunk and group by user, and check the result.
$(OUT)/events/.manifest.json: $(DATA)/events.parquet
	shardtool inspect $< --check || echo "Mending $<"
	$(CONVERT) $< -o $(@D) --group-by user_id --sort-by time --num-shards 8 --row-group-size 32MB
	shardtool inspect $(@D) --check --readers 8

# 3. Compressed HDF5 tensors to WebDataset under a memory cap.
$(OUT)/scenes/.manifest.json: $(DATA)/scenes.h5
	$(CONVERT) $< -o $(@D) -f webdataset --compression gzip --key key --max-memory 512MB

# 4. CSV to GZIP TFRecord with three splits, to a folder or S3, then Keras.
CLICKS = -f tfrecord --shuffle --split train=0.8,validation=0.1,test=0.1

$(OUT)/clicks/.manifest.json: $(DATA)/clicks.csv
	$(CONVERT) $< -o $(@D) $(CLICKS)

# Make cannot see S3, so a copy of the manifest is the target: make S3=s3://... out/clicks-s3.json
$(OUT)/clicks-s3.json: $(DATA)/clicks.csv
	mkdir -p $(@D)
	$(CONVERT) $< -o $(or $(S3),$(error Set S3 to a URL)) $(CLICKS) --json > $@

define CLICKS_KERAS
import keras, shardtool, tensorflow as tf
names = [f"i{n}" for n in range(1, 14)]
def pairs(split):
    rows = shardtool.open("$(or $(S3),$(OUT)/clicks)", split=split, columns=["label", *names])
    def pair(batch):
        counts = tf.cast(tf.stack([batch[name] for name in names], axis=1), tf.float32)
        return tf.math.log1p(tf.abs(counts)), batch["label"]
    return rows.to_tensorflow(256, shuffle=split == "train").map(pair)
model = keras.Sequential([keras.Input((13,)), keras.layers.Dense(1, "sigmoid")])
model.compile("adam", "binary_crossentropy")
model.fit(pairs("train"), validation_data=pairs("validation"), epochs=2, verbose=2, shuffle=False)
endef
export CLICKS_KERAS
clicks-keras: $(if $(S3),$(OUT)/clicks-s3.json,$(OUT)/clicks/.manifest.json)
	python -c "$$CLICKS_KERAS"

# 5. A text corpus to shuffled shards, streamed with flat memory.
$(OUT)/corpus/.manifest.json: $(DATA)/corpus.txt
	$(CONVERT) $< -o $(@D) -f tfrecord --shuffle --shard-size 32MB --max-memory 256MB

define CORPUS_STREAM
import shardtool
batches = shardtool.open("$(OUT)/corpus").batches(64)
print("lines:", sum(len(batch["text"]) for batch in batches))
endef
export CORPUS_STREAM
corpus-stream: $(OUT)/corpus/.manifest.json
	python -c "$$CORPUS_STREAM"
