"""A recogniser of words, trained on batches of like length: python speech.py DATASET"""

import sys

import torch
from torch.nn.functional import ctc_loss
from torch.nn.utils.rnn import pad_sequence

import shardtool

HOP = 320
train, val = (
    shardtool.open(sys.argv[1], split=name, columns=["audio", "audio_seconds", "words"])
    for name in ("train", "val")
)
# The id 0 stands for null, which no word is, so it serves as CTC's blank.
model = torch.nn.Conv1d(HOP // 2 + 1, len(train.vocabulary("words")), 3, padding=1)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)


def loss_of(batch: dict) -> torch.Tensor:
    clips = list(batch["audio"])
    padded, window = pad_sequence(clips, batch_first=True), torch.hann_window(HOP)
    spectra = torch.stft(padded, HOP, HOP, window=window, return_complex=True).abs().log1p()
    scores = model(spectra).permute(2, 0, 1).log_softmax(-1)
    frames = [len(clip) // HOP for clip in clips]
    return ctc_loss(scores, batch["words"], frames, batch["words_mask"].sum(1).tolist())


def validate() -> None:
    with torch.no_grad():
        print(f"validation loss {loss_of(next(iter(val.to_torch(64, decode=True)))):.3f}")


validate()
loader = train.to_torch(16, shuffle=True, decode=True, bucket_by="audio_seconds")
for epoch in range(2):
    loader.set_epoch(epoch)
    for batch in loader:
        optimizer.zero_grad()
        loss_of(batch).backward()
        optimizer.step()
    validate()
