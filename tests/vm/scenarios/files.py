"""Calls on files whose outcome depends on the kernel's FUSE driver."""

from machine import Machine
from scenario import expect, expect_equal, scenario
from volume import CALLS, MOUNT, Volume, mounted_volume, new_stick

EXT4 = "/srv"


def outcomes(machine: Machine, directory: str, commands: list[str]) -> dict[str, str]:
    """What each command printed, or the end of its error message."""
    jobs = {command: machine.attempt(f"cd {directory}; {command}") for command in commands}
    return {command: job.errors.split(": ")[-1].strip() if job.status else job.output for command, job in jobs.items()}


def expect_as_on_ext4(machine: Machine, commands: list[str]) -> list[str]:
    """Returns the outcomes."""
    wanted, found = outcomes(machine, EXT4, commands), outcomes(machine, MOUNT, commands)
    differences = [f"`{key}` gives {found[key]!r}, not {wanted[key]!r}" for key in found if found[key] != wanted[key]]
    expect(not differences, "unlike on ext4, " + "; ".join(differences))
    return list(found.values())


@scenario
def remount_read_only(machine: Machine) -> None:
    """mount -o remount,ro stops writes and makes the earlier ones safe, and remount,rw allows them again."""
    volume = mounted_volume(machine, "commit=3600")
    machine.run(f"echo first >{MOUNT}/file; mount -o remount,ro {MOUNT}; findmnt --options ro {MOUNT}")
    machine.refused(f"echo refused >>{MOUNT}/file", "Read-only file system")
    machine.run(f"mount -o remount,rw {MOUNT}; echo second >>{MOUNT}/file; mount -o remount,ro {MOUNT}")
    machine.cut_power()

    volume.power_on()
    volume.mount()
    expect_equal("the file after a cut", machine.run(f"cat {MOUNT}/file"), "first\nsecond")


@scenario
def file_mapped(machine: Machine) -> None:
    """cp and tar -S copy what was written through a shared mapping that is still held."""
    mounted_volume(machine)
    # A file for each, since closing one writes its pages back.
    for name, copying in [("cp", f"cp cp {EXT4}"), ("tar", f"tar -cS tar | tar -xC {EXT4}")]:
        holder = machine.shell.start(f"{CALLS} hold_mapping {MOUNT}/{name} /run/wanted")
        machine.shell.await_lines(holder, 1)
        machine.run(f"cd {MOUNT}; {copying}; cmp {EXT4}/{name} /run/wanted")


@scenario
def file_refused_bytes(machine: Machine) -> None:
    """Bytes that a write into a hole was refused for lack of space cannot be read back."""
    Volume(machine, new_stick(machine), machine.new_drive("disk", "32M")).mount()
    machine.run(f"truncate --size 1G {MOUNT}/sparse")
    machine.refused(f"cat /dev/zero >{MOUNT}/filler", "No space left on device")
    found = machine.run(f"{CALLS} write_until_refused {MOUNT}/sparse").splitlines()
    expect_equal("the refused writes", found, ["ENOSPC, and 0 bytes show"] * 4)


@scenario
def file_flags(machine: Machine) -> None:
    """chattr +i and +a forbid what they do on ext4, at once and after a remount."""
    volume = mounted_volume(machine)
    for directory in (EXT4, MOUNT):
        machine.run(f"cd {directory}; mkdir i.d a.d; echo old | tee i a i.d/old a.d/old other")
        machine.run(f"cd {directory}; chattr +i i i.d; chattr +a a a.d")
    on_files = ["echo x >>@", "echo x 1<>@", ": >@", "chmod 600 @", "touch -d 2001-01-01 @", "ln @ link", "mv @ moved"]
    on_files += ["mv other @", "rm @", "cat @", "lsattr @ | cut -d' ' -f1 | tr -cd ia"]
    on_directories = ["touch @.d/new", "mv @.d/old @.d/moved", "rm @.d/old", "ls @.d"]
    commands = [command.replace("@", name) for name in "ia" for command in on_files + on_directories]

    expect("Operation not permitted" in expect_as_on_ext4(machine, commands), "nothing was forbidden")
    volume.remount()
    expect_as_on_ext4(machine, commands)
    machine.run(f"cd {MOUNT}; chattr -ia i a i.d a.d; echo new | tee i a; rm -r i a i.d a.d")


@scenario
def file_set_group_id(machine: Machine) -> None:
    """A write drops the set-group-ID bit when it does on ext4: always, if the writer is not of the file's group."""
    mounted_volume(machine)
    commands = [
        f"install -m {mode} -g 2000 /dev/null f; setpriv --reuid 1000 --regid {group} --clear-groups "
        "sh -c 'echo x >>f'; stat -c %a f"
        for group in (1000, 2000)
        for mode in (2666, 2676)
    ]
    expect_equal("the modes after an outsider's write", expect_as_on_ext4(machine, commands)[:2], ["666", "676"])
