# Five whole jobs to copy. Each has one conversion and one training script. See ../examples.md.

DATA      ?= data
OUT       ?= out
S3        ?= s3://my-bucket/photos
TOKENIZER ?= openai-community/gpt2
HERE      := $(dir $(lastword $(MAKEFILE_LIST)))

# With --overwrite a changed input replaces the dataset. The old one stays until the new is whole.
CONVERT = shardtool convert --overwrite --max-memory 512MB

.DELETE_ON_ERROR:
.PHONY: all features events scenes photos corpus

all: features events scenes photos corpus

# 1. A wide table of floats, for a regression.
$(OUT)/features/.manifest.json: $(DATA)/features.parquet
	$(CONVERT) $< -o $(@D) --drop time_id,investment_id \
		--split train=0.9,val=0.1 --split-key investment_id \
		--standardize 'f_*=float16' --stack 'x=f_*'

features: $(OUT)/features/.manifest.json
	python $(HERE)features.py $(<D)

# 2. Events in one giant row group, for a model of the next item.
$(OUT)/events/.manifest.json: $(DATA)/events.parquet
	shardtool inspect $< --max-memory 512MB
	$(CONVERT) $< -o $(@D) --columns user_id,item_id --categorify item_id \
		--split-by "if(time < '2024-11-01', 'train', 'val')" \
		--group-by user_id --sort-by time --collect item_id --last 50 --min-group 2

events: $(OUT)/events/.manifest.json
	python $(HERE)events.py $(<D)

# 3. Compressed HDF5 tensors in many files, for DDP. A killed run ends with the same weights.
$(OUT)/scenes/.manifest.json: $(wildcard $(DATA)/scenes/*.h5)
	$(CONVERT) $(DATA)/scenes -o $(@D) -f tfrecord --num-shards 8

scenes: $(OUT)/scenes/.manifest.json
	rm -f $(OUT)/whole.pt $(OUT)/killed.pt
	python $(HERE)scenes.py $(<D) $(OUT)/whole.pt
	! python $(HERE)scenes.py $(<D) $(OUT)/killed.pt --kill-at 27
	python $(HERE)scenes.py $(<D) $(OUT)/killed.pt
	cmp $(OUT)/whole.weights $(OUT)/killed.weights

# 4. A CSV of image paths and labels, for Keras. Make cannot see S3, so its target is a copy of
# the manifest.
$(OUT)/photos.json: $(DATA)/photos.csv
	mkdir -p $(@D)
	$(CONVERT) $< -o $(S3) -f tfrecord --rename path=image --embed image --categorify label \
		--split train=0.8,val=0.1,test=0.1 --stratify label --shuffle --json > $@

photos: $(OUT)/photos.json
	python $(HERE)photos.py $(S3)

# 5. A large text file, for Hugging Face's Trainer on two ranks.
$(OUT)/corpus/.manifest.json: $(DATA)/corpus.txt
	$(CONVERT) $< -o $(@D) --dedupe text --shuffle \
		--tokenize text=$(TOKENIZER) --pack 256 --pack-separator '<|endoftext|>'

corpus: $(OUT)/corpus/.manifest.json
	python $(HERE)corpus.py $(<D) $(OUT)/model
