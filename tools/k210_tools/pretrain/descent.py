"""The training loop of both networks. It carries on from its checkpoint if it is stopped."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from k210_host.base.files import replacing
from k210_tools.networks.mobilenet import MEAN, STD
from k210_tools.train.pictures import normalised

Losses = Callable[[np.random.Generator, float], dict[str, Tensor]]
"""Makes a batch, given the share of the run that is done, and gives its named losses."""

_FILTER_RATE, _OTHER_RATE, _DECAY = 0.006, 0.004, 0.03
_WARM_UP_STEPS, _COOLING_SHARE, _REPORT_STEPS = 60, 0.6, 100


def descend(network: nn.Module, losses: Losses, steps: int, checkpoint: Path) -> Iterator[str]:
    """Dense filters follow Muon (Jordan et al., 2024), which needs about half of AdamW's steps. Yields progress."""
    network.to(memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    filters = [p for name, p in network.named_parameters() if "units" in name and p.ndim == 4 and p.shape[1] > 3]
    others = [p for p in network.parameters() if not any(p is one for one in filters)]
    # Muon takes matrices. These share the filters' memory, whose channels come last.
    matrices = [p.detach().permute(0, 2, 3, 1).view(len(p), -1) for p in filters]
    optimisers = (
        torch.optim.Muon(matrices, _FILTER_RATE, _DECAY, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(others, _OTHER_RATE, (0.9, 0.98), weight_decay=0, fused=False),
    )
    parts: tuple[nn.Module | torch.optim.Optimizer, ...] = (network, *optimisers)
    first = 0
    if checkpoint.exists():
        first, *states = torch.load(checkpoint)
        for part, state in zip(parts, states, strict=True):
            part.load_state_dict(state)
    sums: dict[str, float] = {}
    for step in range(first, steps):
        share = min(1, (step + 1) / _WARM_UP_STEPS, (1 - step / steps) / _COOLING_SHARE)
        terms = losses(np.random.default_rng([2, step]), step / steps)
        network.zero_grad()
        torch.stack(list(terms.values())).sum().backward()
        nn.utils.clip_grad_norm_(network.parameters(), 5)
        for matrix, weight in zip(matrices, filters, strict=True):
            assert weight.grad is not None
            matrix.grad = weight.grad.permute(0, 2, 3, 1).reshape(matrix.shape)
        for optimiser, rate in zip(optimisers, (_FILTER_RATE, _OTHER_RATE), strict=True):
            optimiser.param_groups[0]["lr"] = rate * share
            optimiser.step()
        sums = {name: sums.get(name, 0) + term.item() / _REPORT_STEPS for name, term in terms.items()}
        if (step + 1) % _REPORT_STEPS == 0 or step + 1 == steps:
            with replacing(checkpoint) as scratch:
                torch.save([step + 1, *(part.state_dict() for part in parts)], scratch)
            figures = ", ".join(f"{name} {value:.3f}" for name, value in sums.items())
            yield f"step {step + 1} of {steps}: {figures}; {time.process_time():.0f} CPU s"
            sums = {}
    network.eval()


def as_input(pictures: np.ndarray) -> Tensor:
    return normalised(pictures, MEAN, STD, torch.device("cpu"))
