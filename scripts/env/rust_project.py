# SPDX-License-Identifier: GPL-2.0
"""Usage: rust_project.py OUTPUT-DIR SANDBOX-PATH=HOST-PATH...

Prints Kbuild's rust-project.json with our crates added, as their saved commands describe them.
Kbuild finds a crate only beside its Kbuild file, and knows nothing of the crates that it uses.
"""
import json
import re
import sys
from pathlib import Path

output = Path(sys.argv[1]).resolve()
mounts = dict(argument.split("=", 1) for argument in sys.argv[2:])
project = json.loads((output / "rust-project.json").read_text())
crates = project["crates"]
kernel = next(crate for crate in crates if crate["display_name"] == "kernel")

externs = []
for saved in sorted(output.rglob(".*.o.cmd")):
    command = saved.read_text()
    if root := re.search(r"^source_\S+ := (\S+\.rs)$", command, re.MULTILINE):
        crate = {
            "display_name": Path(root[1]).stem,
            "root_module": root[1],
            "is_workspace_member": True,
            "edition": kernel["edition"],
            "cfg": kernel["cfg"] + ["MODULE"],
            "env": {"RUST_MODFILE": "mana_rs", "GENERATED": str(saved.parent)},
            "source": {
                "include_dirs": [str(Path(root[1]).parent), str(saved.parent)],
                "exclude_dirs": [],
            },
        }
        crates.append(crate)
        externs.append((crate, ["core"] + re.findall(r"--extern (\w+)", command)))

numbers = {crate["display_name"]: number for number, crate in enumerate(crates)}
for crate, names in externs:
    crate["deps"] = [{"crate": numbers[name], "name": name} for name in names]

in_sandbox = re.compile(f'"({"|".join(mounts)})(?=[/"])')
print(in_sandbox.sub(lambda path: json.dumps(mounts[path[1]])[:-1], json.dumps(project, indent=1)))
