"""Kafka's jars: downloaded once, and checked against `jars.txt` at every start."""

import hashlib
import math
import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_cache_path

from app.broker.locks import locked
from schemas.errors import BelfryError

PARALLEL_DOWNLOADS = 8


@dataclass(frozen=True)
class Jar:
    sha256: str
    group: str
    artifact: str
    version: str

    @property
    def filename(self) -> str:
        return f"{self.artifact}-{self.version}.jar"

    def matches(self, path: Path) -> bool:
        return path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() == self.sha256


def pinned_jars() -> list[Jar]:
    lines = Path(__file__).with_name("jars.txt").read_text("utf-8").splitlines()
    rows = (line.split() for line in lines if not line.startswith("#"))
    return [Jar(sha256, *coordinate.split(":")) for sha256, coordinate in rows]


def cache_directory() -> Path:
    return user_cache_path("belfry").absolute() / "kafka"


def fetch(jars: Sequence[Jar], cache: Path, repository: str | None = None) -> list[Path]:
    """The jars' paths in `cache`, after downloading those that are missing or damaged.

    `repository` is the URL of a Maven repository to use in place of jgo's default.
    """
    try:
        if _missing(jars, cache):
            cache.mkdir(parents=True, exist_ok=True)
            with locked(cache / "download.lock", timeout_s=math.inf):
                # Whoever held the lock may have fetched them meanwhile.
                if missing := _missing(jars, cache):
                    _download_all(missing, cache, repository)
    except OSError as error:
        raise BelfryError(
            f"Cannot keep Kafka's jars in {cache}: {error.strerror}. "
            "Choose another cache directory with XDG_CACHE_HOME."
        ) from None
    return [cache / jar.filename for jar in jars]


def _missing(jars: Sequence[Jar], cache: Path) -> list[Jar]:
    return [jar for jar in jars if not jar.matches(cache / jar.filename)]


def _download_all(jars: Sequence[Jar], cache: Path, repository: str | None) -> None:
    from rich.console import Console
    from rich.progress import track

    # jgo takes any file that it finds for a finished download.
    shutil.rmtree(cache / "partial", ignore_errors=True)
    pool = ThreadPoolExecutor(PARALLEL_DOWNLOADS)
    try:
        downloads = [pool.submit(_download, jar, cache, repository) for jar in jars]
        for download in track(
            as_completed(downloads),
            "Downloading Apache Kafka (first run only)",
            total=len(jars),
            console=Console(stderr=True),
        ):
            download.result()
    finally:
        pool.shutdown(cancel_futures=True)
        shutil.rmtree(cache / "partial", ignore_errors=True)


def _download(jar: Jar, cache: Path, repository: str | None) -> None:
    from jgo.maven import MavenContext

    maven = MavenContext(
        repo_cache=cache / "partial", remote_repos={"chosen": repository} if repository else None
    )
    try:
        path = maven.project(jar.group, jar.artifact).at_version(jar.version).artifact().resolve()
    except (OSError, RuntimeError) as error:
        raise BelfryError(
            f"Cannot download {jar.filename} into {cache}. The embedded Kafka needs the network "
            f"for its first run: check the connection and try again. ({error})"
        ) from None
    if not jar.matches(path):
        raise BelfryError(
            f"The download of {jar.filename} does not have its pinned SHA-256, so it was "
            "discarded. Try again, and check any proxy between this machine and Maven Central."
        )
    path.replace(cache / jar.filename)
