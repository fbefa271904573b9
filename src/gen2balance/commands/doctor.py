"""`gen2balance doctor`: tests this machine, or a real job on the cluster, for all that a run needs."""

import json
import re
import socket
import subprocess
import sys
import time
import uuid
from collections.abc import Iterable
from dataclasses import asdict
from functools import partial
from pathlib import Path

from gen2balance import hardware
from gen2balance.doctor import benchmark, checks
from gen2balance.doctor.checks import Finding
from gen2balance.doctor.needs import Needs, needs_of
from gen2balance.errors import UserError, note
from gen2balance.files import read_json, replace
from gen2balance.pipeline import gpus, slurm
from gen2balance.pipeline.executors import experiments_of
from gen2balance.planning.plan import Plan, make_plan
from gen2balance.planning.targets import table_file
from gen2balance.prompts.registry import writer_info
from gen2balance.store import Store
from gen2balance.workspace.folder import Workspace
from gen2balance.workspace.links import open_workspace

REQUESTS = ".snakemake/doctor"
"""Where `rule doctor` reads and writes."""
HERE = "This machine"


def _planned(workspace: Workspace) -> tuple[Plan | None, Finding]:
    remedy = "`gen2balance check` says more."
    try:
        experiments = experiments_of(workspace)
        plan = make_plan(experiments, map(table_file, workspace.settings.tables))
    except UserError as error:
        return None, Finding("plan", "FAIL", str(error), remedy)
    return plan, checks.judged("plan", not plan.problems, " ".join(plan.problems) or str(plan.bill), remedy)


def _keys(workspace: Workspace, plan: Plan | None) -> Finding:
    prompts = workspace.settings.prompts
    if plan and not plan.writers:
        return Finding("keys", "ok", "no prompt is left to write")
    lacking = writer_info(prompts, workspace.own_writer(workspace.settings)).lacks(prompts)
    found = f"the {prompts.writer} writer {'cannot start' if lacking else 'has what it needs, though it was not asked'}"
    return checks.judged("keys", not lacking, found, lacking or "")


def _in_a_job(root: Path, profile: str, needs: Needs, held: str) -> dict[str, list[Finding]]:
    """Goes through Snakemake, so that the job is submitted and started as a run's are."""
    request = Path(REQUESTS, f"{held}.{'cpu' if needs.on_cpu else 'gpu'}.request")
    answer = request.with_suffix(".json")
    replace(root / request, json.dumps(asdict(needs)))
    note(f"Waiting for a job with the profile `{profile}`. `squeue --me` shows it.")
    command = [sys.executable, "-m", "snakemake", str(answer), "--profile", profile, "--retries", "0"]
    try:
        done = subprocess.run(command, cwd=root, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        if done.returncode:
            said = re.findall(r"^ +message: (.*)", done.stdout, re.MULTILINE) or done.stdout.strip().splitlines()[-1:]
            remedy = f"{slurm.PROFILE_ADVICE} Nodes must see the workspace and the Python environment."
            return {"A job": [Finding("job", "FAIL", " ".join(said).replace(slurm.PROFILE_ADVICE, "").strip(), remedy)]}
        saved = read_json(root / answer)
        return {f"A job on {saved['host']}": [Finding(**finding) for finding in saved["findings"]]}
    finally:
        (root / request).unlink()
        (root / answer).unlink(missing_ok=True)


def answer_request(request: Path) -> None:
    """The job's side."""
    needs = Needs(**read_json(request))
    hardware.share_compile_cache(Store(Path(needs.store)).compiled)
    held = request.name.partition(".")[0]
    findings = [*checks.of_processor(needs, given_gpu=True), *checks.of_files(needs, held, online=False)]
    saved = {"host": socket.gethostname(), "findings": list(map(asdict, findings))}
    replace(request.with_suffix(".json"), json.dumps(saved))


def examine(profile: str | None) -> dict[str, list[Finding]]:
    """By the machine that was tested. Outside a workspace there are no files to test."""
    given_gpu = bool(gpus.visible())
    if not profile and not (Workspace.around(Path.cwd()).root / "params.yaml").exists():
        return {HERE: list(checks.of_processor(Needs(), given_gpu=given_gpu))}
    workspace = open_workspace()
    plan, planned = _planned(workspace)
    needs = needs_of(workspace, plan)
    held = uuid.uuid4().hex[:8]
    with workspace.store.lease("doctor", held):
        here = [*checks.of_files(needs, held, online=True), _keys(workspace, plan), planned]
        if profile:
            return {HERE: here} | _in_a_job(workspace.root, profile, needs, held)
        return {HERE: [*checks.of_processor(needs, given_gpu=given_gpu), *here]}


def _lines(findings: Iterable[Finding]) -> Iterable[str]:
    for finding in findings:
        text = f"{finding.found}\n{finding.remedy}".strip().replace("\n", "\n" + " " * 20)
        yield f"  {finding.verdict:<5} {finding.check:<11} {text}"


def run_benchmark(*, as_json: bool) -> int:
    """Prints a Markdown table, a row at a time."""
    started = time.monotonic()
    import torch

    given_gpu = bool(gpus.visible()) or torch.cuda.is_available()
    machine = benchmark.machine()
    show = note if as_json else partial(print, flush=True)
    show("; ".join(f"{name}: {value}" for name, value in machine.items()))
    show("Random weights, at full size." if given_gpu else "No GPU was found, so these are tiny models on the CPU.")
    show("\n| Path | Seconds | For | GPU GB |\n|---|---|---|---|")
    timings = []
    for timing in benchmark.timings(given_gpu=given_gpu):
        seconds = "FAILED" if timing.seconds is None else timing.seconds or ""
        show(f"| {timing.path} | {seconds} | {timing.detail} | {timing.gpu_gb or ''} |")
        timings.append(timing)
    show(f"\nIn all: {time.monotonic() - started:.0f} s.")
    if as_json:
        print(json.dumps({"machine": machine, "timings": list(map(asdict, timings))}, indent=1))
    return 2 if any(timing.seconds is None for timing in timings) else 0


def run(profile: str | None, *, as_json: bool) -> int:
    found = examine(profile)
    if as_json:
        print(json.dumps({place: list(map(asdict, findings)) for place, findings in found.items()}, indent=1))
    else:
        print("\n".join(line for place, findings in found.items() for line in (f"{place}:", *_lines(findings))))
    return 2 if any(finding.verdict == "FAIL" for findings in found.values() for finding in findings) else 0
