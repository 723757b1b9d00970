"""Teach a small model to answer, on packed conversations: python chat.py DATASET MODEL"""

import sys

from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

import shardtool

LENGTH = 256  # This is the length that `pack` was given.
VOCABULARY = 49_152  # This is SmolLM2's.

# Each row is padded to one length, so that Trainer can stack them. Its documents stay apart.
rows = shardtool.open(sys.argv[1]).to_torch(
    None, shuffle=True, flatten=True, pad_to=LENGTH, world_size=1
)
# To tune a real model, load it with AutoModelForCausalLM.from_pretrained.
sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
model = LlamaForCausalLM(LlamaConfig(vocab_size=VOCABULARY, num_hidden_layers=1, **sizes))
arguments = TrainingArguments(
    sys.argv[2],
    max_steps=20,
    logging_steps=5,
    learning_rate=0.02,
    per_device_train_batch_size=2,
    disable_tqdm=True,
    report_to=[],
    use_cpu=True,
)
Trainer(model, arguments, train_dataset=rows).train()
