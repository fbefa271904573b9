"""The argument parser. A command's code is imported when it runs, so that start-up stays short."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gen2balance.errors import explained, note

Arguments = argparse.Namespace


def init(args: Arguments) -> None:
    """Make a workspace, with git and DVC ready."""
    from gen2balance.commands.init import run

    run(args.dir, args.preset, args.set)


def upgrade(args: Arguments) -> None:
    """Bring a workspace from an earlier release up to date, and keep your edits."""
    from gen2balance.commands.upgrade import run

    run()


def check(args: Arguments) -> int:
    """Validate the settings and the data."""
    from gen2balance.commands.check import run

    return run(as_json=args.json)


def plan(args: Arguments) -> None:
    """Show what a run will cost, and what is already made."""
    from gen2balance.commands.plan import run

    run(args.target, args.hours, as_json=args.json)


def try_(args: Arguments) -> int:
    """Make one class's first few clips, which count later, and show them."""
    from gen2balance.commands.trial import run

    return run(args.name, args.n, args.profile)


def status(args: Arguments) -> None:
    """Show what is done, running, failed and left, what it has cost, and what is not pushed."""
    from gen2balance.commands.status import run

    run(as_json=args.json)


def doctor(args: Arguments) -> int:
    """Test this machine, or a real job on the cluster, for all that a run needs."""
    from gen2balance.commands.doctor import run, run_benchmark

    return run_benchmark(as_json=args.json) if args.benchmark else run(args.profile, as_json=args.json)


def examine(args: Arguments) -> None:
    from gen2balance.commands.doctor import answer_request

    answer_request(args.request)


def rename(args: Arguments) -> None:
    """Give a renamed class its prompts, clips and verdicts."""
    from gen2balance.commands.rename import run

    run(args.old, args.new)


def push(args: Arguments) -> None:
    """Push to a DVC remote, which ends complete whatever was pushed before."""
    from gen2balance.commands.push import run

    run(args.remote)


def merge(args: Arguments) -> None:
    """After `git pull`, take both sides' prompts, clips and judgements."""
    from gen2balance.commands.merge import run

    run(args.remote)


def gc(args: Arguments) -> None:
    """List the caches and checkpoints that nothing uses, and free them."""
    from gen2balance.commands.gc import run

    run(agreed=args.yes)


def import_(args: Arguments) -> None:
    """Take the authors' released clips, prompts and split files into the store."""
    from gen2balance.commands.import_release import run

    run(args.path)


def verify(args: Arguments) -> int:
    """Check that every recorded clip and checkpoint is present and intact."""
    from gen2balance.commands.verify import run

    return run(args.remote, repair=args.repair, forget=args.forget)


def review(args: Arguments) -> None:
    """Accept or reject generated clips in a local page."""
    from gen2balance.commands.review import run

    run(args.port, args.blind, args.clips, results=args.results)


def predict(args: Arguments) -> int:
    """Classify videos with a row's model or an exported one."""
    from gen2balance.commands.predict import run

    form = "json" if args.json else "csv" if args.csv else "text"
    return run(args.model, args.video, args.top, form, timeline=args.timeline, window=args.window)


def export(args: Arguments) -> None:
    """Write a row's model as a folder that needs no workspace."""
    from gen2balance.commands.export import run

    run(args.model, args.dir, onnx=args.onnx)


def survey(args: Arguments) -> None:
    from gen2balance.commands.survey import run

    run()


def publish(args: Arguments) -> None:
    from gen2balance.commands.publish import run

    run(whole=args.whole)


def work(args: Arguments) -> None:
    from gen2balance.pipeline.worker import run

    run(args.order)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "gen2balance", description="Long-tailed video classification with generated clips."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    sub = {}
    public = (
        init,
        upgrade,
        check,
        plan,
        try_,
        status,
        review,
        predict,
        export,
        rename,
        push,
        merge,
        import_,
        verify,
        gc,
    )
    for command in (*public, doctor, survey, publish, work, examine):
        name = command.__name__.rstrip("_")
        shown: dict[str, Any] = {"help": command.__doc__} if command.__doc__ else {}
        sub[name] = commands.add_parser(name, description=command.__doc__ or "A step of the workflow.", **shown)
        sub[name].set_defaults(command=command)
    sub["init"].add_argument("dir", type=Path, metavar="DIR")
    sub["init"].add_argument("--preset", type=str.lower, choices=["demo", "small", "k100-lt", "ucf-lt", "rareact"])
    sub["init"].add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting of params.yaml")
    sub["plan"].add_argument("target", nargs="*", metavar="TARGET", help="such as table6; by default those in `tables`")
    sub["plan"].add_argument(
        "--hours", type=float, metavar="H", help="plan for the largest B, or fill.budget, that fits in H GPU hours"
    )
    sub["try"].add_argument("name", metavar="CLASS")
    sub["try"].add_argument("-n", type=int, default=4, help="clips to make (4)")
    sub["try"].add_argument("--profile", metavar="NAME", help="a Snakemake profile, such as slurm")
    sub["import"].add_argument("path", type=Path, nargs="+", metavar="PATH", help="a tar, a folder or a split file")
    sub["verify"].add_argument("--remote", nargs="?", const="", metavar="NAME", help="check a DVC remote instead")
    sub["verify"].add_argument(
        "--repair", action="store_true", help="set damaged files aside, or let `gen2balance push` resend"
    )
    sub["verify"].add_argument("--forget", action="store_true", help="also give lost clips up, so that others are made")
    sub["review"].add_argument("--port", type=int, default=8765, help="on 127.0.0.1; 0 takes any free one")
    sub["review"].add_argument("--blind", metavar="RATER", help="run the user study for this rater")
    sub["review"].add_argument("--clips", type=int, help="clips in a new study (500)")
    sub["review"].add_argument("--results", action="store_true", help="score the study")
    for name in ("predict", "export"):
        sub[name].add_argument(
            "model", type=Path, metavar="MODEL", help="a row's folder, such as results/best/real, or an export"
        )
    sub["predict"].add_argument("video", type=Path, nargs="+", metavar="VIDEO", help="a file or a folder")
    sub["predict"].add_argument("--top", type=int, default=5, help="classes to list (5)")
    sub["predict"].add_argument("--csv", action="store_true")
    sub["predict"].add_argument("--timeline", action="store_true", help="label the spans of a long recording")
    sub["predict"].add_argument("--window", type=float, metavar="S", help="seconds seen at a time (a training clip's)")
    sub["export"].add_argument("--onnx", action="store_true", help="as a model that runs without this package")
    sub["export"].add_argument("dir", type=Path, metavar="DIR")
    sub["rename"].add_argument("old", metavar="OLD")
    sub["rename"].add_argument("new", metavar="NEW")
    for name in ("push", "merge"):
        sub[name].add_argument("--remote", metavar="NAME", help="a DVC remote other than the default one")
    sub["gc"].add_argument("--yes", action="store_true", help="delete without asking")
    sub["publish"].add_argument("--whole", action="store_true")
    where = sub["doctor"].add_mutually_exclusive_group()
    where.add_argument("--profile", metavar="NAME", help="test in a job of this Snakemake profile, such as slurm")
    where.add_argument("--benchmark", action="store_true", help="time every GPU path, with random weights")
    sub["doctor"].add_argument("--json", action="store_true")
    sub["examine"].add_argument("request", type=Path)
    sub["work"].add_argument("order", type=Path)
    for name in ("check", "plan", "status", "predict"):
        sub[name].add_argument("--json", action="store_true")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A locale may lack the characters of a class's name.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = args.command(args) or 0
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # As in `gen2balance check | head`. Python would flush again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except Exception as error:
        if (message := explained(error)) is None:
            raise
        note(f"gen2balance: {message}")
        return 2
