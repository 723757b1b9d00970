"""A model of the item that a user takes next: python events.py DATASET"""

import sys
from itertools import islice

import torch
from torch.nn.functional import softplus

import shardtool

train, val = (shardtool.open(sys.argv[1], split=name) for name in ("train", "val"))
items = len(train.vocabulary("item_id"))
embed, gru = torch.nn.Embedding(items, 16), torch.nn.GRU(16, 16, batch_first=True)
optimizer = torch.optim.Adam([*embed.parameters(), *gru.parameters()], lr=0.02)


def loss_of(batch: dict[str, torch.Tensor]) -> torch.Tensor:
    """The true next item should score higher than a random one."""
    ids, is_real = batch["item_id"], batch["item_id_mask"][:, 1:]
    states, following = gru(embed(ids[:, :-1]))[0], ids[:, 1:]
    margin = (states * (embed(following) - embed(torch.randint_like(following, items)))).sum(-1)
    return softplus(-margin)[is_real].mean()


def validate() -> None:
    with torch.no_grad():
        print(f"validation loss {loss_of(next(iter(val.to_torch(4096)))):.3f}")


validate()
loader = train.to_torch(128, shuffle=True)
for epoch in range(3):
    loader.set_epoch(epoch)
    for batch in islice(loader, 100):
        optimizer.zero_grad()
        loss_of(batch).backward()
        optimizer.step()
    validate()
