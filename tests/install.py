"""Installs the Debian packages that the tests lack, where it may: python -m tests.install."""

import os
import shutil
import subprocess

from tests.support.tools import missing_packages


def _as_root() -> list[str] | None:
    """What to put before a command to run it as root with no password, if that can be done."""
    if os.geteuid() == 0:
        return []
    if shutil.which("sudo") and not subprocess.run(["sudo", "-n", "true"]).returncode:
        return ["sudo", "-n"]
    return None


def main() -> None:
    if not (lacking := missing_packages()):
        return
    if not shutil.which("apt-get") or (root := _as_root()) is None:
        print(f"Without apt and root, these stay missing: {' '.join(lacking)}")
        return
    print(f"Installing {' '.join(lacking)}", flush=True)
    apt = [*root, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
    # Unlike a name, a pattern that this distribution has no package for is not an error.
    patterns = [f"?exact-name({package})?not(?virtual)" for package in lacking]
    # If apt fails it says why, and the tests then name what they leave out.
    subprocess.run([*apt, "update"])
    subprocess.run([*apt, "install", "--no-install-recommends", *patterns])


if __name__ == "__main__":
    main()
