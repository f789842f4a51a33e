"""The training loop of every network. A step depends only on the seed and its number, so runs resume exactly."""

import copy
import math
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from k210_host.base.cores import core_count
from k210_host.base.errors import InputError
from k210_tools.train.processes import Team
from k210_tools.train.task import Batch, Schedule, Task

WARM_UP_SHARE = 0.05
FINAL_RATE_SHARE = 0.01
AVERAGED_SHARE = 0.08
MAX_GRADIENT_NORM = 10.0
MEASUREMENTS = 8
MAX_LOADER_THREADS = 8


def schedule_of(task: Task) -> Schedule:
    schedule = task.default_schedule()
    chosen = {name: getattr(task.recipe, name) for name in ("epochs", "batch_size", "learning_rate")}
    return schedule._replace(**{name: value for name, value in chosen.items() if value is not None})


def rate_share(step: int, steps: int) -> float:
    warm_up = min(1.0, (step + 1) / (WARM_UP_SHARE * steps))
    return warm_up * (FINAL_RATE_SHARE + (1 - FINAL_RATE_SHARE) * (1 + math.cos(math.pi * step / steps)) / 2)


class Engine:
    def __init__(self, task: Task, team: Team) -> None:
        self.task, self.team = task, team
        self.schedule = schedule_of(task)
        photos = len(self._order(0))
        self.batch_size = min(self.schedule.batch_size, photos)
        if self.batch_size < team.size:
            raise InputError(f"a batch of {self.batch_size} cannot be shared among {team.size} processes")
        self.steps_per_epoch = photos // self.batch_size
        self.steps = self.schedule.epochs * self.steps_per_epoch
        self.step = 0
        self.history: list[dict[str, float]] = []
        self._loss_sums: dict[str, float] = {}

        self.network = task.network.to(team.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.average: nn.Module = copy.deepcopy(self.network).eval().requires_grad_(False)
        """A running average of the weights, which is what gets measured and exported."""
        self._momenta = {m: m.momentum for m in self.network.modules() if isinstance(m, nn.BatchNorm2d)}
        self.optimizer = _optimizer(self.network, self.schedule)
        self.scheduler = torch.optim.lr_scheduler.LambdaLR(self.optimizer, lambda step: rate_share(step, self.steps))
        self.scaler = torch.amp.GradScaler(team.device.type, enabled=team.device.type == "cuda")

    def state(self) -> dict[str, Any]:
        return {
            "epoch": len(self.history),
            "step": self.step,
            "model_state": self.network.state_dict(),
            "average_state": self.average.state_dict(),
            "optimizer_state": self.optimizer.state_dict(),
            "scheduler_state": self.scheduler.state_dict(),
            "scaler_state": self.scaler.state_dict(),
            "history": self.history,
            "loss_sums": self._loss_sums,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.network.load_state_dict(state["model_state"])
        self.average.load_state_dict(state["average_state"])
        self.optimizer.load_state_dict(state["optimizer_state"])
        self.scheduler.load_state_dict(state["scheduler_state"])
        # A run that began on the CPU has no scale to pass on.
        if state["scaler_state"]:
            self.scaler.load_state_dict(state["scaler_state"])
        self.step, self.history, self._loss_sums = state["step"], state["history"], state["loss_sums"]

    def run(self) -> Iterator[dict[str, float] | None]:
        """Take the remaining steps. After each, yield the epoch's figures if it ended one."""
        model = DistributedDataParallel(self.network) if self.team.size > 1 else self.network
        model.train()
        for batch in self._batches():
            self._learn(model, batch)
            self.step += 1
            self._update_average()
            yield None if self.step % self.steps_per_epoch else self._end_epoch()

    def _order(self, epoch: int) -> np.ndarray:
        return self.task.epoch_order(np.random.default_rng([self.task.recipe.seed, epoch]))

    def _batches(self) -> Iterator[Batch]:
        # On the CPU the network itself keeps every core busy.
        threads = 1 if self.team.device.type == "cpu" else min(MAX_LOADER_THREADS, core_count())
        pending: deque[Future[Batch]] = deque()
        order = None
        with ThreadPoolExecutor(threads) as pool:
            for step in range(self.step, self.steps):
                epoch, place = divmod(step, self.steps_per_epoch)
                if order is None or not place:
                    order = self._order(epoch)
                share = order[place * self.batch_size :][self.team.rank : self.batch_size : self.team.size]
                pending.append(pool.submit(self.task.batch, share, self._rng(step), step / self.steps))
                if len(pending) > threads:
                    yield pending.popleft().result()
            yield from (future.result() for future in pending)

    def _rng(self, step: int) -> np.random.Generator:
        return np.random.default_rng([self.task.recipe.seed, step, self.team.rank + 1])

    def _learn(self, model: nn.Module, batch: Batch) -> None:
        device = self.team.device
        torch.manual_seed(int(self._rng(self.step).integers(1 << 32)))
        self._warm_up_statistics()
        with self.team.half_precision():
            output = model(self.task.inputs(batch.pictures, device))
            output = self.task.compared(output)
        terms = self.task.loss(_as_float32(output), {name: value.to(device) for name, value in batch.targets.items()})
        losses = torch.stack(list(terms.values()))
        values = self.team.mean(losses.detach().clone()).tolist()
        if not math.isfinite(sum(values)):
            raise InputError(f"the loss is not finite at step {self.step + 1}; try a lower --learning-rate")
        self.optimizer.zero_grad()
        self.scaler.scale(losses.sum()).backward()
        self.scaler.unscale_(self.optimizer)
        nn.utils.clip_grad_norm_(self.network.parameters(), MAX_GRADIENT_NORM)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.scheduler.step()
        for name, value in [("loss", sum(values)), *zip((f"{name}_loss" for name in terms), values, strict=True)]:
            self._loss_sums[name] = self._loss_sums.get(name, 0.0) + value

    def _warm_up_statistics(self) -> None:
        """A new batch norm starts from a variance of 1, which a short run would never forget."""
        for norm, momentum in self._momenta.items():
            norm.momentum = max(momentum or 0.0, 1 / (self.step + 1))

    @torch.no_grad()
    def _update_average(self) -> None:
        weight = 1 / max(1.0, AVERAGED_SHARE * self.step)
        for average, latest in zip(self.average.state_dict().values(), self.network.state_dict().values(), strict=True):
            if average.is_floating_point():
                average.lerp_(latest, weight)

    def _end_epoch(self) -> dict[str, float]:
        epoch, epochs = len(self.history) + 1, self.schedule.epochs
        row = {"epoch": epoch, "learning_rate": float(self.scheduler.get_last_lr()[0])}
        row |= {name: total / self.steps_per_epoch for name, total in self._loss_sums.items()}
        if self.team.leads and epoch * MEASUREMENTS // epochs > (epoch - 1) * MEASUREMENTS // epochs:
            with torch.no_grad():
                row |= {name: float(value) for name, value in self.task.measure(self.average.eval()).items()}
        self.history.append(row)
        self._loss_sums = {}
        return row


def _optimizer(network: nn.Module, schedule: Schedule) -> torch.optim.Optimizer:
    trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
    groups = [
        {"params": [parameter for parameter in trained if parameter.ndim > 1], "weight_decay": schedule.weight_decay},
        {"params": [parameter for parameter in trained if parameter.ndim <= 1], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, lr=schedule.learning_rate, foreach=True)


def _as_float32(output: Any) -> Any:
    """Losses overflow in the half precision that the network may run in."""
    return output.float() if torch.is_tensor(output) else [_as_float32(part) for part in output]
