# SPDX-License-Identifier: GPL-2.0
"""Checks that the kernel code depends one way only.

No layer of the driver names a higher one, no modules of a crate form a circle, and the crates that
could serve another driver do not name MANA.
"""
import re
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

DRIVER = Path("drivers/infiniband/hw/mana_rs")
LAYERS = ["wire", "hw", "datapath", "verbs", "binding"]
GENERIC = [Path("rust/rdma"), Path("rust/kernel_ext")]

Module = tuple[str, ...]


def paths(source: str) -> Iterator[list[str]]:
    """Yields each path in `source` but for its tests, with `use` trees spelled out."""
    code = re.sub(r"//.*", "", source.split("#[kunit_tests")[0])
    while innermost := re.search(r"((?:\w+::)+)\{([^{}]*)\}", code):
        leaves = (innermost[1] + leaf.strip() for leaf in innermost[2].split(",") if leaf.strip())
        code = code.replace(innermost[0], ",".join(leaves))
    for path in re.findall(r"\w+(?:::\w+)+", code):
        yield path.split("::")


def uses(crate: Path) -> dict[Module, set[Module]]:
    """Returns the modules that each module of `crate` names."""
    files = {file.relative_to(crate).with_suffix("").parts: file for file in crate.rglob("*.rs")}
    graph: dict[Module, set[Module]] = {module: set() for module in files}
    for module, file in files.items():
        for path in paths(file.read_text()):
            here = module
            for name in path:
                step = {"crate": (), "self": here, "super": here[:-1]}.get(name, (*here, name))
                if step and step not in files:
                    break
                here = step
            if here not in (module, ()):
                graph[module].add(here)
    return graph


def faults() -> Iterator[str]:
    for crate in [DRIVER, Path("rust/gdma"), *GENERIC]:
        try:
            TopologicalSorter(uses(crate)).prepare()
        except CycleError as error:
            yield f"{crate}: a circle: {' <- '.join(map('::'.join, error.args[1]))}"
    for user, used in uses(DRIVER).items():
        above = LAYERS[LAYERS.index(user[0]) + 1 :] if user[0] in LAYERS else []
        yield from (f"{'::'.join(user)} names {'::'.join(it)}" for it in used if it[0] in above)
    for file in (file for crate in GENERIC for file in crate.iterdir()):
        if re.search(r"\b(mana|gdma)(\b|_)", file.read_text(), re.IGNORECASE):
            yield f"{file} names MANA"


sys.exit("\n".join(faults()) or 0)
