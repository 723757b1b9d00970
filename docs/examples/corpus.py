"""A small language model in Hugging Face's Trainer, on two ranks: python corpus.py DATASET MODEL"""

import os
import sys
import tempfile

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

import shardtool


def collate(rows: list[dict[str, torch.Tensor]]) -> dict[str, torch.Tensor]:
    ids = torch.stack([row["text"] for row in rows]).long()
    return {"input_ids": ids, "labels": ids}


def train(rank: int, meeting: str) -> None:
    os.environ.update(RANK=f"{rank}", LOCAL_RANK=f"{rank}", WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
    torch.distributed.init_process_group("gloo", init_method=meeting, rank=rank, world_size=2)
    # Trainer deals the rows out to the ranks, so the loader must not do that too.
    rows = shardtool.open(sys.argv[1]).to_torch(None, shuffle=True, world_size=1)
    model = GPT2LMHeadModel(GPT2Config(n_positions=256, n_embd=32, n_layer=1, n_head=2))
    arguments = TrainingArguments(
        sys.argv[2],
        max_steps=15,
        logging_steps=5,
        learning_rate=0.01,
        per_device_train_batch_size=1,
        remove_unused_columns=False,
        disable_tqdm=True,
        report_to=[],
        use_cpu=True,
    )
    Trainer(model, arguments, data_collator=collate, train_dataset=rows).train()
    torch.distributed.barrier()  # or gloo may still be freeing its last step as Python exits
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(train, (f"file://{folder}/meeting",), 2)
