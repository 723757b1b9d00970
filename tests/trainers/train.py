"""One of two ranks: python train.py FRAMEWORK RANK

For each way of loading, it saves the row ids that reached the model in each of two epochs, or the
error that stopped it. A way with `predicts` saves the predictions, which are the ids.
"""

import json
import os
import sys
from collections import defaultdict
from pathlib import Path

FRAMEWORK, RANK = sys.argv[1], int(sys.argv[2])
os.environ.update(RANK=str(RANK), LOCAL_RANK=str(RANK), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")

import torch  # noqa: E402
from torch.utils.data import DataLoader  # noqa: E402

import shardtool  # noqa: E402

SEEN = defaultdict(list)  # by epoch
DATASET = None  # Each way opens its own.


class Model(torch.nn.Module):
    epoch = 0

    def __init__(self):
        super().__init__()
        self.line = torch.nn.Linear(1, 1)

    def forward(self, id):
        SEEN[Model.epoch] += id.tolist()
        return {"loss": self.line(id[:, None] / 1000).square().mean()}


class Echo(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.unused = torch.nn.Linear(1, 1)

    def forward(self, id):
        return {"logits": id}


def ddp_predicts(workers):
    for batch in DataLoader(DATASET.to_torch(16), batch_size=None, num_workers=workers):
        torch.distributed.all_reduce(torch.ones(1))  # It hangs unless the ranks are in step.
        SEEN[0] += batch["id"].tolist()


def accelerate_predicts(workers, dispatch=None):
    from accelerate import Accelerator, DataLoaderConfiguration

    settings = DataLoaderConfiguration(dispatch_batches=dispatch)
    accelerator = Accelerator(cpu=True, dataloader_config=settings)
    rows = DATASET.to_torch(None, world_size=1)
    for batch in accelerator.prepare(DataLoader(rows, 16, num_workers=workers)):
        SEEN[0] += accelerator.gather_for_metrics(batch["id"]).tolist()


def trainer_predicts(workers):
    from transformers import Trainer, TrainingArguments

    settings = {"per_device_eval_batch_size": 8, "dataloader_num_workers": workers}
    arguments = TrainingArguments("run", use_cpu=True, report_to=[], **settings)
    rows = DATASET.to_torch(None, world_size=1)
    SEEN[0] += Trainer(Echo(), arguments).predict(rows).predictions.tolist()


def lightning_predicts(workers):
    import lightning as pl

    class Module(pl.LightningModule):
        def predict_step(self, batch):
            return batch["id"].tolist()

        def validation_step(self, batch):
            self.log("rows", 1.0, on_step=True, sync_dist=True, batch_size=1)
            SEEN[1] += batch["id"].tolist()

    quiet = {"logger": False, "enable_progress_bar": False}
    trainer = pl.Trainer(accelerator="cpu", devices=2, strategy="ddp", **quiet)
    loader = DataLoader(DATASET.to_torch(16), batch_size=None, num_workers=workers)
    for predictions in trainer.predict(Module(), loader):
        SEEN[0] += predictions
    trainer.validate(Module(), loader, verbose=False)


def keras_predicts(workers):
    import keras

    keras.distribution.set_distribution(None)
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, kernel_initializer="ones")])
    if workers is None:
        batches = DATASET.to_tensorflow(16).map(lambda batch: batch["id"][:, None])
    else:
        loader = DATASET.to_torch(16, transform=lambda batch: batch["id"][:, None])
        batches = DataLoader(loader, None, num_workers=workers)
    SEEN[0] += model.predict(batches, verbose=0)[:, 0].astype(int).tolist()


def ddp(workers):
    model = torch.nn.parallel.DistributedDataParallel(Model())
    loader = DATASET.to_torch(16, shuffle=True)
    for Model.epoch in range(2):
        loader.set_epoch(Model.epoch)
        for batch in DataLoader(loader, batch_size=None, num_workers=workers):
            model(**batch)["loss"].backward()


def accelerate(workers, world_size=1, dispatch=None):
    from accelerate import Accelerator, DataLoaderConfiguration

    settings = DataLoaderConfiguration(dispatch_batches=dispatch)
    accelerator = Accelerator(cpu=True, dataloader_config=settings)
    rows = DATASET.to_torch(None, shuffle=True, world_size=world_size)
    model, batches = accelerator.prepare(Model(), DataLoader(rows, 10, num_workers=workers))
    for Model.epoch in range(2):
        for batch in batches:
            accelerator.backward(model(**batch)["loss"])


def trainer(workers, world_size=1):
    from transformers import Trainer, TrainerCallback, TrainingArguments

    class CountEpochs(TrainerCallback):
        def on_epoch_end(self, *given, **named):
            Model.epoch += 1

    settings = {"num_train_epochs": 2, "per_device_train_batch_size": 12, "save_strategy": "no"}
    arguments = TrainingArguments(
        "run", use_cpu=True, report_to=[], dataloader_num_workers=workers, **settings
    )
    rows = DATASET.to_torch(None, shuffle=True, world_size=world_size)
    Trainer(Model(), arguments, train_dataset=rows, callbacks=[CountEpochs()]).train()


def lightning(workers, resume_at=None, lasts=False):
    import lightning as pl
    from lightning.pytorch.callbacks import ModelCheckpoint
    from torchdata.stateful_dataloader import StatefulDataLoader

    class Module(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = Model()

        def training_step(self, batch):
            Model.epoch = self.current_epoch
            return self.model(**batch)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    loader = DATASET.to_torch(48, shuffle=True)
    if workers is not None:
        loader = StatefulDataLoader(loader, None, num_workers=workers, persistent_workers=lasts)
    folder = f"saved-{len(DATASET)}-{workers}-{lasts}"
    savers = [
        ModelCheckpoint(folder, "{step}", every_n_train_steps=1, save_top_k=-1),
        ModelCheckpoint(folder, "{epoch}", save_on_train_epoch_end=True, save_top_k=-1),
    ]
    pl.Trainer(
        accelerator="cpu",
        devices=2,
        strategy="ddp",
        max_epochs=2,
        logger=False,
        enable_progress_bar=False,
        enable_checkpointing=not resume_at,
        callbacks=None if resume_at else savers,
    ).fit(Module(), loader, ckpt_path=resume_at and f"{folder}/{resume_at}.ckpt")


def keras(workers, shards_too=None):
    import keras

    class Note(keras.layers.Layer):
        def compute_output_shape(self, shape):
            return shape

        def call(self, ids, training=False):
            SEEN[Model.epoch] += ids[:, 0].int().tolist() if training else []
            return ids / 1000

    def start(epoch, logs):
        Model.epoch = epoch

    spread = (
        None
        if shards_too is None
        else keras.distribution.DataParallel(auto_shard_dataset=shards_too)
    )
    keras.distribution.set_distribution(spread)
    model = keras.Sequential([keras.Input((1,)), Note(), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    if workers is None:
        batches = DATASET.to_tensorflow(16, shuffle=True).map(lambda b: (b["id"][:, None], b["id"]))
    else:
        loader = DATASET.to_torch(16, shuffle=True, transform=lambda b: (b["id"][:, None], b["id"]))
        batches = DataLoader(loader, None, num_workers=workers)
    counter = keras.callbacks.LambdaCallback(on_epoch_begin=start)
    model.fit(batches, epochs=2, verbose=0, shuffle=False, callbacks=[counter])


if __name__ == "__main__":
    # A file, since PyTorch's own meeting point would listen on every address.
    meeting = Path("meeting").absolute().as_uri()
    torch.distributed.init_process_group("gloo", init_method=meeting, rank=RANK, world_size=2)
    results = []
    for way in json.loads(sys.argv[3]):
        SEEN.clear()
        Model.epoch, DATASET = 0, shardtool.open(way.pop("dataset", "out"))
        try:
            globals()[f"{FRAMEWORK}_predicts" if way.pop("predicts", False) else FRAMEWORK](**way)
            results.append([SEEN[0], SEEN[1]])
        except shardtool.ShardtoolError as error:
            results.append(str(error))
    Path(f"{RANK}.json").write_text(json.dumps(results))
    torch.distributed.barrier()
    os._exit(0)
