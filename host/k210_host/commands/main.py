"""The `host` command. Each subcommand is imported only when it is called."""

import atexit
import gc
import os
import sys
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import click

from k210_host.base.errors import HostError, InputError
from k210_host.base.terminal import for_any_reader
from k210_host.commands.options import PATH, with_patterns_expanded
from k210_host.commands.output import fail, report_error, start_reports


class Entry(NamedTuple):
    summary: str
    package: str = "k210_host"


GROUPS = {
    "Try it": {
        "demo": Entry("Flash the shipped model to a virtual board and accept both scenes."),
        "sim": Entry("Run your own firmware, script and kmodel on a virtual board."),
    },
    "Make a model": {
        "capture": Entry("Save the board's camera pictures into class folders."),
        "learn": Entry("Add a food to a bundle from about 20 photos, in seconds."),
        "data": Entry("Freeze photos and annotations into manifests.", "k210_tools"),
        "train": Entry("Train a model and leave a compiled, evaluated bundle.", "k210_tools"),
        "teach": Entry("Find wrong labels, and cache a teacher's logits for training.", "k210_tools"),
        "prelabel": Entry("Draw boxes on unlabelled photos with a detector.", "k210_tools"),
        "runs": Entry("List training runs side by side.", "k210_tools"),
        "compile": Entry("Compile an ONNX or TFLite file to a kmodel V3 bundle.", "k210_tools"),
        "bundle": Entry("Wrap a kmodel, a kfpkg or a MaixHub download with its labels."),
    },
    "Check a model on the PC": {
        "inspect": Entry("Show a model's layers and memory."),
        "infer": Entry("Run a model on photos, on the PC."),
        "eval": Entry("Measure FP32 and INT8 on one data set.", "k210_tools"),
    },
    "Use a board": {
        "flash": Entry("Put a bundle and the firmware on a board, and verify them."),
        "restore": Entry("Put back what a flash replaced."),
        "watch": Entry("Show a live dashboard of a board or a log."),
        "doctor": Entry("Find what is wrong with a port or a board."),
        "selftest": Entry("Check everything on a real board, and write a report."),
    },
    "Judge a board or a log": {
        "accept": Entry("Judge 30 frames of a scene on a board."),
        "replay": Entry("Judge a saved log."),
        "crosscheck": Entry("Compare the board's boxes with the host's."),
        "regress": Entry("Compare two runs, or a folder of logs with its baseline."),
        "tune": Entry("Choose thresholds from saved logs."),
        "report": Entry("Write an HTML page for a run."),
        "gate": Entry("Check that FP32, simulator and board agree.", "k210_tools"),
    },
}
COMMANDS = {name: entry for group in GROUPS.values() for name, entry in group.items()}

EXTRA_OF_MODULE = {
    **dict.fromkeys(["torch", "safetensors", "huggingface_hub"], "train"),
    **dict.fromkeys(
        ["onnx", "onnxruntime", "faster_coco_eval", "yaml", "defusedxml", "tflite", "matplotlib"], "compile"
    ),
    "transformers": "teach",
    "unicorn": "emulate",
}


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"{COMMANDS[cmd_name].package}.commands.{cmd_name}").command
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, words = super().resolve_command(ctx, args)
        if name and command and not ctx.resilient_parsing:
            start_reports(ctx, name, command, words)
            words = with_patterns_expanded(command, words)
        return name, command, words

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for title, group in GROUPS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), entry.summary) for name, entry in group.items()])

    def invoke(self, ctx: click.Context) -> None:
        try:
            super().invoke(ctx)
        except HostError as error:
            fail(ctx, error)
        except click.UsageError as error:
            report_error(ctx, error.format_message())
            raise
        except BrokenPipeError:
            raise
        except OSError as error:
            fail(ctx, InputError(f"{error.filename}: {error.strerror}" if error.filename else str(error)))
        except (KeyboardInterrupt, click.Abort):
            click.echo("Interrupted.", err=True)
            report_error(ctx, "interrupted")
            ctx.exit(130)
        except ModuleNotFoundError as error:
            if error.name not in EXTRA_OF_MODULE:
                raise
            extra = EXTRA_OF_MODULE[error.name]
            extra = "train" if extra == "compile" and ctx.invoked_subcommand == "train" else extra
            advice = f'in the k210-host folder, run: pip install ".[{extra}]"'
            fail(ctx, InputError(f"this needs {error.name}, which comes with the {extra} extra; {advice}"))


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.option("--trace", type=PATH, metavar="FILE", help="Add every byte and line change on the port to FILE.")
@click.version_option(package_name="k210-host")
@click.pass_context
def cli(ctx: click.Context, trace: Path | None) -> None:
    """Build a model, put it on a K210 board, and prove that it works there."""
    if trace:
        from k210_host.link.trace import trace_to_file

        ctx.with_resource(trace_to_file(trace))


def main() -> None:
    # The maths libraries' idle threads would spin, which on a busy PC doubles the work of training.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    atexit.register(gc.freeze)  # The last collection would walk every object of numba and torch, for nothing.
    sys.stdout, sys.stderr = map(for_any_reader, (sys.stdout, sys.stderr))
    # Windows has no shell that expands patterns. click would expand them all, and --camera takes one as it is.
    cli(prog_name="host", windows_expand_args=False)
