"""`snakemake prompts` for K100-LT at B=990, against a loopback Gemini that takes a second to answer."""

import json
import os
import tempfile
from pathlib import Path

import mocks
from timing import timed

from gen2balance.prompts.log import prompt_logs
from gen2balance.workspace import create
from gen2balance.workspace.folder import Workspace


def main() -> None:
    os.environ["GOOGLE_API_KEY"] = mocks.KEY
    with tempfile.TemporaryDirectory() as folder, mocks.Service(latency=1.0) as service:
        create.create(Path(folder), "k100-lt", ["B=990", "prompts.tier=profile", f"prompts.base_url={service.url}"])
        found = timed("snakemake prompts", Path(folder))
        texts = [
            [prompt["text"] for prompt in prompt_log.prompts()] for prompt_log in prompt_logs(Workspace(folder).store)
        ]
    counts = {"prompts": sum(map(len, texts)), "distinct": sum(len(set(own)) for own in texts)}
    print(json.dumps(found | counts | {"requests": len(service.requests)}))


if __name__ == "__main__":
    main()
