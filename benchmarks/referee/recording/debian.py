"""Fetches Debian's packages, for any architecture and release, without installing them."""

import subprocess
from pathlib import Path

from ..errors import RefereeError

_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


def run(*command: str | Path, cwd: Path | None = None) -> str:
    """The output of a command that must succeed."""
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    if done.returncode:
        raise RefereeError(f"{' '.join(map(str, command))} failed:\n{done.stderr[-2000:]}")
    return done.stdout


def _mirror() -> str:
    """The one that this machine gets its own packages from."""
    mirrors = run("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian").split()
    if not mirrors:
        raise RefereeError(
            "apt knows no mirror of Debian: run this on Debian, after apt-get update"
        )
    return mirrors[0]


class Archive:
    """An apt that keeps all its state in a folder of ours, so the machine's own is left alone."""

    def __init__(self, state: Path, release: str, architecture: str) -> None:
        """`architecture` is Debian's name for it, or "source"."""
        self._state = state
        for folder in ("lists/partial", "archives/partial", "none"):
            (state / folder).mkdir(parents=True, exist_ok=True)
        (state / "status").touch()
        kind = "deb-src" if architecture == "source" else "deb"
        line = f"{kind} [signed-by={_KEYRING}] {_mirror()} {release} main\n"
        (state / "sources.list").write_text(line)
        settings = {
            "Dir::State": state,
            "Dir::State::status": state / "status",
            "Dir::Cache": state,
            "Dir::Etc::sourcelist": state / "sources.list",
            "Dir::Etc::sourceparts": state / "none",
            "APT::Architecture": architecture,
            "APT::Architectures": architecture,
        }
        self._apt = ["apt-get", "-qq", *(f"-o{key}={value}" for key, value in settings.items())]
        run(*self._apt, "update")

    def unpack(self, packages: list[str], root: Path, *, with_dependencies: bool = False) -> None:
        downloads = self._state / "archives"
        fetch = ["install", "--download-only", "--no-install-recommends"]
        run(*self._apt, *(fetch if with_dependencies else ["download"]), *packages, cwd=downloads)
        for package in sorted(downloads.glob("*.deb")):
            run("dpkg", "-x", package, root)

    def unpack_source(self, package: str, folder: Path) -> None:
        """With Debian's patches applied. `folder` must not exist yet."""
        run(*self._apt, "source", "--download-only", package, cwd=self._state)
        (description,) = self._state.glob(f"{package}_*.dsc")
        run("dpkg-source", "--no-copy", "--extract", description, folder)
