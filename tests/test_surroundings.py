"""Commands in an awkward shell."""

import os
import subprocess


def test_a_locale_that_lacks_a_classs_characters(lab):
    assert r"\u8e22" in lab().run("PYTHONIOENCODING=latin-1 gen2balance check")


def test_a_closed_pipe(lab):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(["gen2balance", "check"], cwd=lab().root, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_a_home_that_cannot_be_written(lab):
    space = lab()
    space.run("unset XDG_CACHE_HOME; HOME=/proc/none snakemake prompts")
    assert list(space.store.glob("prompts/*/waving/*.json"))
