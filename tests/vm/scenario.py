"""The list of scenarios, and their assertions.

A scenario is a function with @scenario in any module of scenarios/. It gets a guest of its own, which is running, has
the package installed, and has no USB devices yet.
"""

import importlib
from collections.abc import Callable
from pathlib import Path

from host import Failure
from machine import Machine

Scenario = Callable[[Machine], None]
_scenarios: dict[str, Scenario] = {}


def scenario(function: Scenario) -> Scenario:
    _scenarios[function.__name__.replace("_", "-")] = function
    return function


def all_scenarios() -> dict[str, Scenario]:
    for module in sorted(Path(__file__).with_name("scenarios").glob("[a-z]*.py")):
        importlib.import_module(f"scenarios.{module.stem}")
    return _scenarios


def expect(condition: object, complaint: str) -> None:
    if not condition:
        raise Failure(complaint)


def expect_equal(subject: str, found: object, wanted: object) -> None:
    expect(found == wanted, f"{subject}: {found!r}, not {wanted!r}")
