"""Gated NetVLAD from the kernels alone, in a plain PyTorch loop under autocast and torch.compile."""

import torch
import torch.nn.functional as F
from torch import nn

from gatepool_kernels import Clusters, Frames, Norm, context_gate, netvlad


def state(norm):
    return Norm(norm.weight, norm.bias, norm.running_mean, norm.running_var, norm.training)


class GatedNetVLAD(nn.Module):
    def __init__(self, width, clusters, hidden, classes):
        super().__init__()
        self.assignment = nn.Parameter(torch.randn(clusters, width) / width**0.5)
        self.centres = nn.Parameter(torch.randn(clusters, width) / width**0.5)
        self.frame_norm, self.logit_norm, self.gate_norm = map(nn.BatchNorm1d, (width, clusters, hidden))
        self.projection = nn.Linear(clusters * width, hidden)
        self.gate, self.head = nn.Linear(hidden, hidden, bias=False), nn.Linear(hidden, classes)

    def forward(self, frames, lengths):
        clusters = Clusters(self.assignment, self.centres, state(self.frame_norm), state(self.logit_norm))
        hidden = self.projection(netvlad([(Frames(frames, lengths), clusters)]))
        return self.head(context_gate(hidden, self.gate(hidden), state(self.gate_norm)))


def train(steps=40, compiler="inductor"):
    """Returns each step's loss on videos whose frames scatter around one point for each class."""
    torch.manual_seed(0)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    model, points = GatedNetVLAD(32, 8, 64, classes=5).to(device), torch.randn(5, 32, device=device)
    compiled, optimiser = torch.compile(model, backend=compiler), torch.optim.Adam(model.parameters(), 1e-2)
    losses = []
    for _ in range(steps):
        labels, lengths = torch.randint(5, (8,), device=device), torch.randint(1, 13, (8,), device=device)
        with torch.autocast(device.type, torch.bfloat16):
            logits = compiled(points[labels, None] + torch.randn(8, 12, 32, device=device), lengths)
        loss = F.cross_entropy(logits.float(), labels)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    return losses


if __name__ == "__main__":
    first, *_, last = train()
    print(f"loss {first:.3f} -> {last:.3f}")
