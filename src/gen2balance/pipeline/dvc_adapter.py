"""All that is used of DVC beyond its command line. pyproject.toml bounds its version for this file's sake."""

import json
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from dvc.config import Config
from dvc.exceptions import DvcException
from dvc.repo import Repo
from dvc_data.hashfile.db import get_index
from dvc_data.hashfile.hash_info import HashInfo

from gen2balance.errors import UserError
from gen2balance.files import parse_yaml
from gen2balance.workspace.tracked import TRACKED


def versioned_folders(lock: str) -> dict[str, str]:
    """The tracked folders that the text of a dvc.lock names, each with the object that lists its files."""
    stages = parse_yaml(lock, "dvc.lock")["stages"].values()
    outs = (out for stage in stages for out in stage.get("outs", ()))
    return {out["path"]: out["md5"] for out in outs if out["path"] in TRACKED.values()}


def has_default_remote(root: Path) -> bool:
    return bool(Config(str(root / ".dvc"))["core"].get("remote"))


class Objects:
    """DVC's cache and one of its remotes. An object is a file's content, named by its MD5."""

    def __init__(self, repo: Repo, remote: str | None) -> None:
        self._repo = repo
        self._remote_name = remote
        self._remote = repo.cloud.get_remote_odb(remote)
        self._cache = repo.cache.local

    def cached(self, oid: str) -> Path:
        return Path(self._cache.oid_to_path(oid))

    def read_remote(self, oid: str) -> bytes | None:
        try:
            return self._remote.fs.cat_file(self._remote.oid_to_path(oid))
        except FileNotFoundError:
            return None

    def listing(self, oid: str) -> dict[str, str] | None:
        """The object of each file in a folder."""
        data = self.cached(oid).read_bytes() if self.cached(oid).exists() else self.read_remote(oid)
        return {entry["relpath"]: entry["md5"] for entry in json.loads(data)} if data else None

    def delete_remote(self, oid: str) -> None:
        if self._remote.exists(oid):
            self._remote.delete(oid)

    def distrust_index(self) -> None:
        """DVC remembers what a remote holds, and takes a folder's listing there as proof of all its files."""
        with closing(get_index(self._remote)) as remembered:
            remembered.clear()

    def fetch(self, oids: Iterable[str]) -> None:
        wanted = [HashInfo("md5", oid) for oid in set(oids) if not self.cached(oid).exists()]
        self._repo.cloud.pull(wanted, remote=self._remote_name)

    def send(self, oids: Iterable[str]) -> set[str]:
        """Uploads those that the remote lacks, asking about each. Gives those that it still lacks."""
        objects = [HashInfo("md5", oid) for oid in set(oids)]
        self.distrust_index()
        status = self._repo.cloud.status(objects, remote=self._remote_name)
        failed = self._repo.cloud.push(status.new, remote=self._remote_name).failed
        return {found.value for found in (*status.missing, *failed)}

    def unsent(self, oids: Iterable[str]) -> set[str]:
        """Those that the remote lacks."""
        status = self._repo.cloud.status([HashInfo("md5", oid) for oid in set(oids)], remote=self._remote_name)
        return {found.value for found in (*status.new, *status.missing)}

    def push(self) -> None:
        """`dvc push`."""
        self._repo.push(remote=self._remote_name)


@contextmanager
def open_objects(root: Path, remote: str | None) -> Iterator[Objects]:
    try:
        with Repo(str(root)) as repo:
            yield Objects(repo, remote)
    except DvcException as error:
        raise UserError(f"DVC: {error}") from None
