"""Builds the Debian package from the working tree."""

import hashlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from host import CACHE, REPOSITORY, run_tool


def sources() -> list[str]:
    """The files that git tracks or would add, without these tests."""
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", ":!tests/vm"]
    names = subprocess.check_output(listing, cwd=REPOSITORY, text=True).split("\0")
    return sorted(name for name in names if (REPOSITORY / name).is_file())


def built() -> Path:
    """Returns the package `metafs`, which is built again only if a file has changed."""
    names = sources()
    digest = hashlib.sha256()
    for name in names:
        digest.update(name.encode() + hashlib.sha256((REPOSITORY / name).read_bytes()).digest())
    package = CACHE / f"metafs-{digest.hexdigest()[:16]}.deb"
    if package.exists():
        return package

    print("Building the package")
    for old in CACHE.glob("metafs-*.deb"):
        old.unlink()
    with tempfile.TemporaryDirectory(dir=CACHE) as work:
        tree = Path(work, "metafs")
        for name in names:
            (tree / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(REPOSITORY / name, tree / name)
        environment = os.environ | {"DEB_BUILD_OPTIONS": "noautodbgsym"}
        run_tool("dpkg-buildpackage", "--no-sign", "--build=binary", cwd=tree, env=environment)
        next(Path(work).glob("metafs_*.deb")).rename(package)
    return package


def dependencies(package: Path) -> list[str]:
    """The names of the packages that it depends on, with the first of any alternatives."""
    return [entry.split()[0] for entry in run_tool("dpkg-deb", "--field", package, "Depends").split(",")]
