import io
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from k210_host.base.errors import HostError, InputError
from k210_tools.train.engine import Engine, rate_share
from k210_tools.train.export import checked_difference, export_onnx
from k210_tools.train.folder import read_checkpoint
from k210_tools.train.processes import Team
from k210_tools.train.recipe import Recipe
from k210_tools.train.task import Batch, Schedule, Task, TrainingData

CPU = torch.device("cpu")


class Brightness(Task):
    """Learns a picture's mean, with everything in it that has a state or draws on chance."""

    metric, losses, default_size = "gain", ("square",), (2, 2)

    def __init__(self, **options):
        super().__init__(Recipe(network="toy", **options), TrainingData((), range(16), ()))
        torch.manual_seed(0)
        self.network = nn.Sequential(nn.Conv2d(3, 4, 2), nn.BatchNorm2d(4), nn.Flatten(), nn.Dropout(), nn.Linear(4, 1))
        self.seen = []

    def default_schedule(self):
        return Schedule(epochs=5, batch_size=4, learning_rate=0.05)

    def initialise(self):
        pass

    def batch(self, indices, rng, progress):
        self.seen.append(indices.tolist())
        pictures = (indices[:, None, None, None] * 10 + rng.integers(0, 50, (len(indices), 2, 2, 3))).astype(np.uint8)
        return Batch(pictures, {"means": torch.tensor(pictures.mean((1, 2, 3)) / 255).float()})

    def loss(self, output, targets):
        return {"square": (output[:, 0] - targets["means"]).square().mean()}

    def measure(self, network):
        return {"gain": network[-1].weight.sum()}


def finish(engine):
    list(engine.run())
    return engine


def assert_same_run(first, second):
    assert first.history == second.history
    for key in ("model_state", "average_state"):
        torch.testing.assert_close(first.state()[key], second.state()[key], atol=0, rtol=0)


@pytest.mark.parametrize("steps", [1, 8, 10, 20])
def test_a_run_stopped_at_any_step_ends_as_if_it_had_not_been(steps):
    stopped, file = Engine(Brightness(), Team(CPU)), io.BytesIO()
    list(islice(stopped.run(), steps))
    torch.save(stopped.state(), file)
    resumed = Engine(Brightness(), Team(CPU))
    resumed.restore(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert_same_run(finish(resumed), finish(Engine(Brightness(), Team(CPU))))


@pytest.mark.parametrize("run", ["run-v1", "run-v2", "run-v3"])
def test_a_checkpoint_of_each_format_resumes(run):
    engine = Engine(Brightness(), Team(CPU))
    engine.restore(read_checkpoint(Path(__file__).parents[2] / "formats" / run / "checkpoint.pt"))
    assert (engine.step, len(list(engine.run()))) == (10, 10)
    assert engine.history[-1]["loss"] < engine.history[0]["loss"]


def test_processes_split_each_batch_between_them():
    alone, *halves = (Engine(Brightness(), team) for team in (Team(CPU), Team(CPU, 0, 2), Team(CPU, 1, 2)))
    for engine in (alone, *halves):
        list(engine._batches())
    for whole, first, second in zip(alone.task.seen, *(half.task.seen for half in halves), strict=True):
        assert sorted(first + second) == sorted(whole)
    assert sorted(np.ravel(alone.task.seen[:4])) == list(range(16))
    with pytest.raises(InputError, match="cannot be shared among 5"):
        Engine(Brightness(), Team(CPU, 0, 5))


def test_the_rate_warms_up_and_decays():
    shares = [rate_share(step, 200) for step in range(200)]
    assert shares[0] < 0.2 and shares[-1] < 0.02
    assert 0.98 < max(shares) == shares[9]


def test_a_loss_that_is_not_finite_stops_the_run():
    task = Brightness()
    task.network[-1].bias.data.fill_(torch.inf)
    with pytest.raises(InputError, match="not finite at step 1"):
        finish(Engine(task, Team(CPU)))


def test_an_export_that_differs_from_pytorch_is_refused():
    task, pictures = Brightness(), [np.full((3, 2, 2), 200, np.uint8)]
    model = export_onnx(task, task.network)
    assert checked_difference(task, task.network, model, pictures) < 1e-6
    task.network[-1].bias.data += 2e-4
    with pytest.raises(HostError, match="differs from PyTorch"):
        checked_difference(task, task.network, model, pictures)
