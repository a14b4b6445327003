"""An ordinary training loop, which saves its optimiser beside the weights."""

import torch
from model import Pooler

STEPS = 1000

torch.manual_seed(0)
model = Pooler()
optimiser = torch.optim.Adam(model.parameters(), 1e-2)
schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-2, total_steps=STEPS)
for _ in range(STEPS):
    beliefs = 0.05 + 0.9 * torch.rand(128, 2)
    errors = model(beliefs)[:, 0] - beliefs.logit().sum(1).sigmoid()
    optimiser.zero_grad()
    errors.square().mean().backward()
    optimiser.step()
    schedule.step()
print(f"mean error {errors.abs().mean():.2g}")
torch.save({"model": model.state_dict(), "optimizer": optimiser.state_dict()}, "pooler.pt")
