"""Makes the guest's root filesystem, kernel and initrd from the mirror that the host's apt uses."""

import hashlib
import shlex
import shutil
import tempfile
from pathlib import Path

from host import CACHE, GUEST_FILES, Failure, run_tool

SUITE = "bookworm"
PACKAGES = """
    linux-image-amd64 tiny-initramfs systemd-sysv udev dbus python3
    cryptsetup-bin dmsetup e2fsprogs mdadm nfs-kernel-server procps
""".split()
BUILT_IN = {"agent.py": "/opt", "agent.service": "/etc/systemd/system", "customize": "/opt"}


def apt_sources() -> list[str]:
    form = "$(ORIGIN) deb $(REPO_URI) $(RELEASE) main"
    targets = run_tool("apt-get", "indextargets", "--format", form, "Created-By: Packages", "Component: main")
    lines = {line.removeprefix("Debian ") for line in targets.splitlines() if line.startswith("Debian deb ")}
    wanted = sorted(line for line in lines if line.split()[2] in (SUITE, f"{SUITE}-updates", f"{SUITE}-security"))
    if not wanted:
        raise Failure(f"apt knows no mirror of Debian {SUITE}; run apt-get update")
    return wanted


def bootstrap(tree: Path, packages: list[str]) -> None:
    proxy = run_tool("apt-config", "dump", "Acquire::http::Proxy", "Acquire::https::Proxy").splitlines()
    unused = ["/usr/share/doc/*", "/usr/share/locale/*", "/usr/share/man/*"]
    unused += [f"/lib/modules/*/kernel/{part}/*" for part in ("drivers/gpu", "drivers/media", "drivers/net", "sound")]
    run_tool(
        # Its mounts and processes end with it, also if it is interrupted.
        *("unshare", "--mount", "--pid", "--mount-proc", "--kill-child"),
        "mmdebstrap",
        "--variant=apt",
        "--include=" + ",".join(packages),
        *(f"--aptopt={setting}" for setting in proxy),
        *(f"--dpkgopt=path-exclude={pattern}" for pattern in unused),
        *(f"--customize-hook=copy-in {shlex.quote(str(GUEST_FILES / name))} {to}" for name, to in BUILT_IN.items()),
        '--customize-hook=chroot "$1" /opt/customize',
        SUITE,
        tree,
        *apt_sources(),
    )


def built(extra_packages: list[str]) -> Path:
    """Returns a directory with `root`, `kernel` and `initrd`, which is made again only if its recipe has changed."""
    packages = sorted({*PACKAGES, *extra_packages})
    recipe = [Path(__file__), *(GUEST_FILES / name for name in BUILT_IN)]
    digest = hashlib.sha256(" ".join(packages).encode() + b"".join(path.read_bytes() for path in recipe))
    image = CACHE / f"image-{digest.hexdigest()[:16]}"
    if image.exists():
        return image

    print("Making the guest's root filesystem")
    for old in CACHE.glob("image-*"):
        shutil.rmtree(old)
    with tempfile.TemporaryDirectory(dir=CACHE) as work:
        tree, made = Path(work, "tree"), Path(work, "image")
        bootstrap(tree, packages)
        made.mkdir()
        for name in ("kernel", "initrd"):
            (tree / name).rename(made / name)
        run_tool("mkfs.ext4", "-q", "-d", tree, made / "root", "2G")
        made.rename(image)
    return image
