"""DDP in two processes, which goes on from its checkpoint: python scenes.py DATASET CHECKPOINT"""

import argparse
import os
import signal
import tempfile
from pathlib import Path

import torch

import shardtool

STEPS = 60


def train(rank: int, given: argparse.Namespace, meeting: str) -> None:
    torch.distributed.init_process_group("gloo", init_method=meeting, rank=rank, world_size=2)
    torch.manual_seed(0)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(40, 90))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    loader = shardtool.open(given.dataset).to_torch(8, shuffle=True)
    parts, step, epoch = {"model": model, "optimizer": optimizer, "loader": loader}, 0, 0
    if given.checkpoint.exists():
        saved = torch.load(given.checkpoint)
        step, epoch = saved["step"], saved["epoch"]
        for name, part in parts.items():
            part.load_state_dict(saved[name])

    while step < STEPS:
        loader.set_epoch(epoch)
        for batch in loader:
            guess = model(batch["past"].flatten(1))
            loss = torch.nn.functional.mse_loss(guess, batch["future"].flatten(1))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            step += 1
            if rank == 0 and step % 10 == 0:
                print(f"step {step}: loss {loss.item():.3f}", flush=True)
                states = {name: part.state_dict() for name, part in parts.items()}
                torch.save({"step": step, "epoch": epoch, **states}, f"{given.checkpoint}.new")
                os.replace(f"{given.checkpoint}.new", given.checkpoint)
            if step == given.kill_at:
                os.kill(os.getpid(), signal.SIGKILL)
            if step == STEPS:
                break
        epoch += 1

    if rank == 0:
        model.module.weight.detach().numpy().tofile(given.checkpoint.with_suffix(".weights"))
    torch.distributed.barrier()  # or gloo may still be freeing its last step as Python exits
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--kill-at", type=int, help="the step after which to die, as a trial")
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(train, (parser.parse_args(), f"file://{folder}/meeting"), 2)
