"""python -m k210_tools.pretrain DATA MOBILENET WORK"""

from pathlib import Path

import click
import torch

from k210_tools.networks.items import Finder
from k210_tools.networks.mobilenet import Backbone
from k210_tools.networks.mobilenet_weights import load_pretrained
from k210_tools.pretrain.cutouts import cut_out_all
from k210_tools.pretrain.finder import train_finder
from k210_tools.pretrain.namer import Student, Syllabus, dino_targets, train_namer
from k210_tools.pretrain.scenes import Props
from k210_tools.pretrain.shipping import ship
from k210_tools.pretrain.sources import all_training_photos


@click.command()
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("mobilenet")
@click.argument("work", type=click.Path(file_okay=False, path_type=Path))
def command(data: Path, mobilenet: str, work: Path) -> None:
    """Rebuild the demo, and leave it in WORK/bundle. The same command carries on a run that was stopped.

    DATA holds the photo sets that the model card names. MOBILENET is the first teacher, given as --weights is.
    """
    teacher = load_pretrained(mobilenet)
    if not (work / "cutouts/index.json").exists():
        cut_out_all(data, work / "cutouts")
    syllabus = Syllabus(Props(data, work / "cutouts"))
    torch.manual_seed(0)
    finder = Finder()
    for line in train_finder(finder, syllabus.props, work / "finder.pt"):
        click.echo(f"finder: {line}")
    torch.manual_seed(0)
    student = Student(len(teacher.layers[-1].bias), len(syllabus.foods))
    for line in train_namer(student, syllabus, dino_targets(syllabus, work / "dino.pt"), teacher, work / "namer.pt"):
        click.echo(f"namer: {line}")
    bundle = ship(finder, Backbone(list(student.units)).eval(), syllabus, all_training_photos(data), work)  # type: ignore[arg-type]
    click.echo(f"The bundle is in {bundle.folder}.")


if __name__ == "__main__":
    command()
