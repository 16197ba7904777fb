"""Imports run one way, also those inside functions."""

import ast
from graphlib import TopologicalSorter

from tests.support import ROOT

# Each may import from the lines below it. Those on one line are side by side.
ORDER = [
    "__main__ __init__",
    "cli api",
    "running",
    "viewing training deploy",
    "scoring",
    "storage",
    "settings",
    "models data",
    "ops layouts",
    "schema process progress",
    "checksum",
    "files",
    "errors version",
]
LEVELS = {name: level for level, line in enumerate(ORDER) for name in line.split()}
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "simba").rglob("*.py")
}


def imports_of(module):
    for node in ast.walk(ast.parse(FILES[module].read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name in FILES)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            for name in (f"{node.module}.{alias.name}" for alias in node.names):
                yield from [known for known in (name, node.module) if known in FILES][:1]


def part(module):
    return (*module.split("."), "__init__")[1]


def test_each_part_imports_only_from_those_below_it():
    for module in FILES:
        for imported in imports_of(module):
            mine, other = part(module), part(imported)
            assert mine == other or LEVELS[mine] < LEVELS[other], f"{module} imports {imported}"


def test_no_files_import_each_other_in_a_circle():
    graph = {module: set(imports_of(module)) for module in FILES}
    assert set(TopologicalSorter(graph).static_order()) == set(FILES)
