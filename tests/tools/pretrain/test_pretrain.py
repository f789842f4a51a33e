from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional

from k210_firmware.k210_items import find_boxes
from k210_host.base.files import sha256_of
from k210_host.bundle.store import load_bundle
from k210_host.demo import BUNDLE_FOLDER
from k210_host.vision.images import find_images
from k210_tools.networks.mobilenet import Backbone, chain
from k210_tools.pretrain import sources
from k210_tools.pretrain.descent import descend
from k210_tools.pretrain.finder import finder_losses, finder_targets
from k210_tools.train import surfaces


def test_the_firmware_reads_back_the_boxes_that_the_finders_loss_asks_for():
    boxes = [(16, 40, 48, 40), (64, 44, 44, 44), (100, 120, 110, 90)]
    wanted = finder_targets([np.divide((x, y, x + w, y + h), 224) for x, y, w, h in boxes])
    output = torch.zeros(1, 20, 7, 7, requires_grad=True)
    optimiser = torch.optim.Adam([output], 0.1)
    for step in range(250):
        optimiser.param_groups[0]["lr"] = 0.1 * (1 - step / 250)
        optimiser.zero_grad()
        sum(finder_losses(functional.pixel_shuffle(output, 2), torch.from_numpy(wanted[None])).values()).backward()
        optimiser.step()
    assert np.abs(np.subtract(sorted(find_boxes(output.ravel().tolist(), 224, 224, 0.5)), boxes)).max() <= 1


def test_a_run_that_is_stopped_ends_as_if_it_had_not_been():
    def run(checkpoint, reports=None):
        torch.manual_seed(0)
        network = Backbone(chain([(4, 1), (4, 1)], []))

        def losses(rng, _):
            pictures = torch.from_numpy(rng.random((4, 3, 4, 4), np.float32))
            return {"copy": (network(pictures)[:, :3] - pictures).square().mean()}

        return list(islice(descend(network, losses, 200, Path(checkpoint)), reports)), network.state_dict()

    run("stopped.pt", 1)
    (_, resumed), (reports, whole) = run("stopped.pt"), run("whole.pt")
    torch.testing.assert_close(resumed, whole)
    first, last = (float(report.split("copy ")[1].split(";")[0]) for report in reports)
    assert last < 0.7 * first


@pytest.mark.parametrize("draw", [surfaces.plate, surfaces.bag])
def test_what_lies_under_and_over_items_is_cut_out(draw):
    alpha = np.asarray(draw(np.random.default_rng(0)))[..., 3]
    assert alpha[0, 0] == 0 < alpha[80, 80]


def test_the_demo_saw_its_training_photos_and_none_of_those_that_test_it(shared):
    data, seen = shared / "data", load_bundle(BUNDLE_FOLDER).known_images()
    assert seen == set(map(sha256_of, sources.all_training_photos(data)))
    tests = [*find_images(data / "counter"), *find_images(data / "tabletop/*/images/IMG_69*")]
    assert not seen & set(map(sha256_of, [*tests, find_images(data / "hands")[-1]]))
