# Whole jobs to copy. Each has one conversion and one training script. See ../examples.md.

DATA       ?= data
OUT        ?= out
S3         ?= s3://my-bucket/photos
TOKENIZER  ?= openai-community/gpt2
CHAT_MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct
HERE       := $(dir $(lastword $(MAKEFILE_LIST)))

# With --overwrite a changed input replaces the dataset. The old one stays until the new is whole.
CONVERT = shardtool convert --overwrite --max-memory 512MB

.DELETE_ON_ERROR:
.PHONY: all features events scenes photos speech corpus chat

all: features events scenes photos speech corpus chat

# 1. A wide table of floats, for a regression.
$(OUT)/features/.manifest.json: $(DATA)/features.parquet
	$(CONVERT) $< -o $(@D) --step 'split train=0.9,val=0.1 by=investment_id' \
		--step 'standardize f_* type=float16' --step 'stack x=f_*' --step 'columns x,target'

features: $(OUT)/features/.manifest.json
	python $(HERE)features.py $(<D)

# 2. Events in one giant row group, for a model of the next item.
$(OUT)/events/.manifest.json: $(DATA)/events.parquet
	shardtool inspect $< --max-memory 512MB
	$(CONVERT) $< -o $(@D) --step "split-by if(time < '2024-11-01', 'train', 'val')" \
		--step 'categorify item_id' --step 'collect item_id by=user_id order=time last=50 min=2' \
		--step 'columns user_id,item_id'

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

# 4. A zip of messy photos, for Keras. Make cannot see S3, so its target is a copy of the manifest.
$(OUT)/photos.json: $(DATA)/photos.zip
	mkdir -p $(@D)
	$(CONVERT) $< -o $(S3) -f tfrecord --skip-bad-rows --step 'image image size=32 format=jpeg' \
		--step 'split train=0.8,val=0.1,test=0.1 stratify=label' --step shuffle --json > $@

photos: $(OUT)/photos.json
	python $(HERE)photos.py $(S3)

# 5. WAV files and a table of their transcripts, for a recogniser of words.
$(OUT)/speech/.manifest.json: $(DATA)/transcripts.csv
	$(CONVERT) $< -o $(@D) -f webdataset --step 'split train=0.9,val=0.1' --step shuffle \
		--step "derive words=string_split(text, ' ')" --step 'categorify words' \
		--step 'derive audio=path' --step 'embed audio' --step 'audio audio rate=16000 channels=1'

speech: $(OUT)/speech/.manifest.json
	python $(HERE)speech.py $(<D)

# 6. A large text file, for Hugging Face's Trainer on two ranks.
$(OUT)/corpus/.manifest.json: $(DATA)/corpus.txt $(HERE)clean.py
	$(CONVERT) $< -o $(@D) --step 'map $(HERE)clean.py:clean' --step 'dedupe text' --step shuffle \
		--step 'tokenize text with=$(TOKENIZER)' --step 'where len(text) >= 32' \
		--step 'pack length=256'

corpus: $(OUT)/corpus/.manifest.json
	python $(HERE)corpus.py $(<D) $(OUT)/model

# 7. Conversations as JSON lines, for Trainer. Only the answers are learnt.
$(OUT)/chat/.manifest.json: $(DATA)/chats.jsonl
	$(CONVERT) $< -o $(@D) --step 'chat messages with=$(CHAT_MODEL)' --step shuffle \
		--step 'pack length=256 whole=true'

chat: $(OUT)/chat/.manifest.json
	python $(HERE)chat.py $(<D) $(OUT)/model
