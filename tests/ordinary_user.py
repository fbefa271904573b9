"""Runs a workspace's commands as a user who is not root, as on a real cluster."""

import os
import pwd
import shutil
import subprocess
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path

import gen2balance

COMMANDS = {"snakemake": "snakemake.cli", "gen2balance": "gen2balance.cli"}


def link_or_copy(source, target):
    with suppress(OSError):
        return os.link(source, target)
    return shutil.copy2(source, target)


class OrdinaryUser:
    """`nobody` if the tests run as root, and otherwise whoever runs them."""

    def __init__(self, folder):
        self.entry = pwd.getpwuid(os.getuid()) if os.getuid() else pwd.getpwnam("nobody")
        self.home = folder / "home"
        self.home.mkdir()
        self.identity, self.environment = {}, {}
        if not os.getuid():
            self.identity = {"user": self.entry.pw_uid, "group": self.entry.pw_gid, "extra_groups": []}
            self.environment = self._python(folder) | {"HOME": str(self.home), "USER": self.entry.pw_name}
            self.own(self.home)

    def _readable(self, path, copy, *ignored):
        """A folder, or a copy if it lies where only root may go."""
        if not subprocess.run(["test", "-r", path], **self.identity).returncode:
            return path
        ignore = shutil.ignore_patterns(*ignored)
        return shutil.copytree(path, copy, symlinks=True, ignore=ignore, copy_function=link_or_copy)

    def _python(self, folder):
        """An environment with this one's interpreter and packages."""
        base = self._readable(Path(sys.base_prefix).resolve(), folder / "python", "site-packages", "test")
        packages = self._readable(Path(sysconfig.get_path("purelib")), folder / "packages")
        source = self._readable(Path(gen2balance.__file__).parent.parent, folder / "source")
        version = f"python{sysconfig.get_python_version()}"
        environment = {"LD_LIBRARY_PATH": f"{base}/lib", "LANG": "C.UTF-8"}
        venv = folder / "venv"
        subprocess.run([base / "bin" / version, "-m", "venv", "--without-pip", venv], env=environment, check=True)
        (venv / "lib" / version / "site-packages" / "tested.pth").write_text(f"{source}\n{packages}\n")
        for name, module in COMMANDS.items():
            script = f"#!{venv}/bin/python\nimport sys\nfrom {module} import main\nsys.exit(main())\n"
            (venv / "bin" / name).write_text(script)
            (venv / "bin" / name).chmod(0o755)
        return environment | {"PATH": f"{venv}/bin:/usr/bin:/bin"}

    def own(self, *folders):
        if self.identity:
            subprocess.run(["chown", "-R", f"{self.entry.pw_uid}:{self.entry.pw_gid}", *folders], check=True)

    def take_over(self, space):
        """From now on the workspace's commands run as this user. It must lie in `home`."""
        self.own(space.root, space.videos)
        if self.identity:
            space.process = self.identity | {"env": self.environment | {"SLURM_CONF": os.environ["SLURM_CONF"]}}
        return space
