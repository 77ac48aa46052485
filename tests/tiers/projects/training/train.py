"""Trains a small convolutional network to tell rows from columns. On SIGTERM it finishes its step and saves."""

import argparse
import json
import signal
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int)
epochs = parser.parse_args().epochs

torch.manual_seed(0)
labels, images = torch.randint(2, (2048,)), torch.randn(2048, 1, 16, 16)
for image, label, at in zip(images, labels, torch.randint(16, (2048,)), strict=True):
    (image[0] if label else image[0].T)[at] += 3
loader = DataLoader(TensorDataset(images, labels), 64, shuffle=True, num_workers=1, persistent_workers=True)
model = nn.Sequential(nn.Conv2d(1, 8, 5), nn.ReLU(), nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(8, 2))
optimizer, state, first = torch.optim.Adam(model.parameters(), 0.01), Path("/checkpoint/state.pt"), 0
if state.exists():
    first, weights = torch.load(state)
    model.load_state_dict(weights)

told_to_stop = []
signal.signal(signal.SIGTERM, lambda *_: told_to_stop.append(True))
print(f"threads {torch.get_num_threads()}")
for epoch in range(first, epochs):
    for batch, truth in loader:
        optimizer.zero_grad()
        (loss := nn.functional.cross_entropy(model(batch), truth)).backward()
        optimizer.step()
    print(f"epoch {epoch} loss {loss.item():.3f}")
    if told_to_stop:
        torch.save((epoch + 1, model.state_dict()), state.with_suffix(".new"))
        state.with_suffix(".new").rename(state)
        print("saved")
        break
torch.save(model.state_dict(), "/out/model.pt")
accuracy = (model(images).argmax(1) == labels).float().mean().item()
Path("/out/metrics.json").write_text(json.dumps({"accuracy": accuracy}))
