"""Trains `Net` to predict the next symbol of weather.json, and saves it along the way."""

import torch
from model import Net

import bpverify

STEPS, SAVED = 500, (20, 100, 500)

generator = torch.manual_seed(0)
torch.set_num_threads(1)
sequences = bpverify.sequence_task("weather.json", length=9).domain
model = Net()
optimiser = torch.optim.AdamW(model.parameters())
schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 5e-3, total_steps=STEPS)
for step in range(1, STEPS + 1):
    tokens = sequences.sample_choices(256, generator)
    loss = torch.nn.functional.cross_entropy(model(tokens[:, :-1]).mT, tokens[:, 1:])
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    schedule.step()
    if step in SAVED:
        torch.save(model.state_dict(), f"step{step}.pt")
