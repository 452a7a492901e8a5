"""Power cuts."""

from machine import Machine
from scenario import scenario
from volume import mounted_volume


@scenario
def power_cuts(machine: Machine) -> None:
    """Power cuts under load keep all that fsync acknowledged, and leave nothing for the checker."""
    volume = mounted_volume(machine)
    for acknowledged in (3, 40, 13):
        volume.start_load(acknowledged)
        machine.cut_power()
        volume.power_on()
        volume.expect_clean(after_cut=True)
        volume.mount()
        volume.expect_whole()
    volume.unmount()
    volume.expect_clean()
