"""The kernel's NFS server and client, over the guest's loopback."""

from machine import Machine
from scenario import expect_equal, scenario
from shell import Job
from volume import CALLS, MOUNT, mounted_volume

CLIENT = "/mnt/client"


def serve(machine: Machine) -> None:
    """Version 3 has no grace period to wait out."""
    machine.run(f"echo '{MOUNT} 127.0.0.1(rw,sync,fsid=101,mountpoint,no_subtree_check,no_root_squash)' >/etc/exports")
    machine.run("systemctl start rpcbind.service nfs-server.service")
    machine.run(f"mkdir {CLIENT}; mount -t nfs -o vers=3,nolock 127.0.0.1:{MOUNT} {CLIENT}")


def hold_handle(machine: Machine, name: str) -> Job:
    machine.run(f"mkfifo /run/{name}")
    holder = machine.shell.start(f"{CALLS} write_later {CLIENT}/{name} /run/{name}")
    machine.shell.await_lines(holder, 1)
    return holder


def write_through(machine: Machine, name: str, holder: Job) -> str:
    machine.run(f": >/run/{name}")
    return machine.shell.finish(holder).lines[-1]


@scenario
def nfs_handles(machine: Machine) -> None:
    """After the daemon's crash, a client's handle of a lost file is stale, and that of a kept file works."""
    volume = mounted_volume(machine, "commit=3600")
    serve(machine)
    kept = hold_handle(machine, "kept")
    machine.run(f"sync {MOUNT}")
    lost = hold_handle(machine, "lost")

    daemon = volume.daemon()
    machine.run(f"kill -KILL {daemon}; exportfs -ua")
    machine.await_true(f"[[ ! -e /proc/{daemon} ]]")
    volume.remount()
    expect_equal("the files that the crash left", machine.run(f"ls {MOUNT}"), "kept")
    machine.run(f"for n in 1 2 3; do echo new >{MOUNT}/new$n; done; exportfs -a")

    outcome = write_through(machine, "lost", lost)
    expect_equal("the new files", machine.run(f"cat {MOUNT}/new?"), "new\nnew\nnew")
    expect_equal("a write to the lost file", outcome, "ESTALE")
    expect_equal("a write to the kept file", write_through(machine, "kept", kept), "written")
    expect_equal("the kept file", machine.run(f"cat {MOUNT}/kept"), "through the handle")


@scenario
def nfs_dirsync(machine: Machine) -> None:
    """With dirsync, a mkdir and a rename that the server acknowledged survive a power cut."""
    volume = mounted_volume(machine, "dirsync,commit=3600")
    # A power cut for each, since committing the second would commit the first too.
    for change, name in [("mkdir made", "made"), ("mv made renamed", "renamed")]:
        serve(machine)
        machine.run(f"cd {CLIENT}; {change}")
        machine.cut_power()
        volume.power_on()
        volume.mount()
        expect_equal(f"the names after `{change}` and a cut", machine.run(f"ls {MOUNT}"), name)
    volume.expect_whole_and_clean()
