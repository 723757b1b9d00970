"""A regression on a wide table: python features.py DATASET"""

import pickle
import sys

import torch
from torch.utils.data import DataLoader

import shardtool

train, val = (shardtool.open(sys.argv[1], split=name) for name in ("train", "val"))
print(f"{len(train):,} rows reach each worker as {len(pickle.dumps(train))} bytes")

model = torch.nn.Linear(train.schema.field("x").type.shape[0], 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)


def loss_of(batch: dict[str, torch.Tensor]) -> torch.Tensor:
    return torch.nn.functional.mse_loss(model(batch["x"].float())[:, 0], batch["target"])


def validate() -> None:
    with torch.no_grad():
        total = sum(loss_of(batch) * len(batch["x"]) for batch in val.to_torch(4096))
    print(f"validation loss {total / len(val):.3f}")


validate()
loader = train.to_torch(256, shuffle=True)
for epoch in range(3):
    loader.set_epoch(epoch)
    for batch in DataLoader(loader, batch_size=None, num_workers=1):
        optimizer.zero_grad()
        loss_of(batch).backward()
        optimizer.step()
    validate()
