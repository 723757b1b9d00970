"""Batches for language models: what pads them, and flattening."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from helpers import manifest, misused, refused

import shardtool

pytestmark = pytest.mark.slow
TOKENS = pa.list_(pa.int32())


def opened(**columns):
    table = pa.table({name: pa.array(rows, TOKENS) for name, rows in columns.items()})
    shardtool.convert(table, "out", overwrite=True)
    return shardtool.open("out")


def lists(batch):
    return {name: values.numpy().tolist() for name, values in batch.items()}


@pytest.mark.parametrize("framework", ["torch", "tensorflow"])
def test_pad_value(framework):
    def padded(**options):
        (batch,) = getattr(shardtool.open("out"), f"to_{framework}")(2, **options)
        assert lists(batch)["labels_mask"][1][:2] == [True, False]
        return lists(batch)["input_ids"][1][-1], lists(batch)["labels"][1][-1]

    opened(input_ids=[[1, 2], [3]], labels=[[1, 2], [3]])
    assert padded(pad_to=3) == (0, 0) and padded(pad_value=7) == (7, 7)
    assert padded(pad_to=3, pad_value={"labels": -100}) == (0, -100)
    recorded = manifest() | {"padding": {"labels": -100}}
    Path("out/.manifest.json").write_text(json.dumps(recorded))
    assert padded(pad_to=3) == (0, -100) and padded(pad_value=7) == (7, -100)
    assert padded(pad_to=3, pad_value={"labels": -1}) == (0, -1)
    for wrong in ({"label": -100}, 0.5, 2**40, "0"):
        with misused("pad_value"):
            padded(pad_value=wrong)


def test_a_flat_batch():
    dataset = opened(text=[[1, 2, 3], [4, 5]], seq_lengths=[[2, 1], [2]])
    (batch,) = dataset.to_torch(2, flatten=True)
    assert {str(values.dtype) for values in batch.values()} == {"torch.int64"}
    assert lists(batch) == {
        "input_ids": [[1, 2, 3, 4, 5]],
        "labels": [[-100, 2, -100, -100, 5]],
        "position_ids": [[0, 1, 0, 0, 1]],
    }
    assert lists(list(dataset.to_torch(None, flatten=True, pad_to=4))[1]) == {
        "input_ids": [4, 5, 0, 0],
        "labels": [-100, 5, -100, -100],
        "position_ids": [0, 1, 0, 1],
    }
    chats = opened(input_ids=[[1, 2, 3], [4]], labels=[[1, -100, 3], [4]])
    assert lists(next(iter(chats.to_torch(flatten=True))))["labels"] == [[-100, -100, 3, -100]]


def test_what_cannot_be_flattened():
    with misused("flatten needs"):
        opened(text=[[1]]).to_torch(flatten=True)
    with refused("do not add up"):
        list(opened(input_ids=[[1, 2], [3]], seq_lengths=[[1], [2]]).to_torch(flatten=True))
    with refused("'labels' lacks a value"):
        list(opened(input_ids=[[1, 2], [3]], labels=[[1], [2, 3]]).to_torch(flatten=True))


@pytest.mark.trainers
@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize("pad_to", [None, 20])
def test_a_model_has_the_same_loss_as_on_each_document(attention, pad_to):
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    # With a cache of keys, transformers does not look for the boundaries. Trainer turns it off.
    settings = {"initializer_range": 0.5, "attn_implementation": attention, "use_cache": False}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=50, num_hidden_layers=2, **sizes, **settings))
    documents = [np.random.default_rng(n).integers(0, 50, n) for n in (5, 9, 3, 7, 4)]
    labels = [np.where(np.arange(len(each)) == 1, -100, each) for each in documents]
    dataset = opened(
        input_ids=[np.hstack(documents[:2]), np.hstack(documents[2:])],
        labels=[np.hstack(labels[:2]), np.hstack(labels[2:])],
        seq_lengths=[[5, 9], [3, 7, 4]],
    )
    losses = [
        model(torch.tensor(each[None]), labels=torch.tensor(own[None])).loss.item()
        for each, own in zip(documents, labels, strict=True)
    ]
    right = np.average(losses, weights=[len(each) - 2 for each in documents])
    (batch,) = dataset.to_torch(2, flatten=True, pad_to=pad_to)
    assert model(**batch).loss.item() == pytest.approx(right, rel=1e-5)
    del batch["position_ids"]
    assert model(**batch).loss.item() != pytest.approx(right, rel=1e-3)


@pytest.mark.trainers
def test_trainer_learns_from_flat_rows():
    from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=10, num_hidden_layers=1, **sizes))
    dataset = opened(
        input_ids=[[1, 2, 3, 4, 1, 2, 3], [1, 2, 3, 4, 5]] * 40, seq_lengths=[[4, 3], [5]] * 40
    )
    rows = dataset.to_torch(None, shuffle=True, flatten=True, pad_to=8, world_size=1)
    settings = {"learning_rate": 0.02, "logging_steps": 5, "save_strategy": "no"}
    trainer = Trainer(model, TrainingArguments("run", use_cpu=True, **settings), train_dataset=rows)
    trainer.train()
    losses = [step["loss"] for step in trainer.state.log_history if "loss" in step]
    assert losses[-1] < losses[0] / 3 and not model.config.use_cache
