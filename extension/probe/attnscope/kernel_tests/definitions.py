"""Loads one definition from a Python file, without running the rest of the file.

Saved tests carry a copy of this module, so it needs only the standard library.
"""

from __future__ import annotations

import ast
import dis
import importlib
import sys
from pathlib import Path
from types import CodeType, ModuleType

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_IMPORTS = (ast.Import, ast.ImportFrom)
_TRAINING_METHODS = ("backward", "step", "fit", "train")
# Definitions depend on these without naming them.
_SETUP = ("sys.path", "os.environ", "torch.library", "torch.ops", "triton.set_allocator")


def load_definition(path: Path, name: str) -> ModuleType:
    """A module that has run only the statements which `name` depends on."""
    root, package = package_of(path)
    sys.path.insert(0, str(root))
    sys.path.append(str(path.parent))
    if package:
        importlib.import_module(package)
        if imported := sys.modules.get(f"{package}.{path.stem}"):
            return imported
    # Under its own name, other modules would import it and find most of it missing.
    module = ModuleType(f"{path.stem}_definitions")
    module.__file__, module.__package__ = str(path), package
    sys.modules[module.__name__] = module
    tree = ast.parse(path.read_bytes(), str(path))
    tree.body = _needed_for(name, tree.body, str(path))
    # A script that parses its arguments must not get pytest's.
    arguments, sys.argv = sys.argv, [str(path)]
    try:
        exec(compile(tree, str(path), "exec", dont_inherit=True), vars(module))
    finally:
        sys.argv = arguments
    return module


def package_of(path: Path) -> tuple[Path, str]:
    """The folder to import a file from, and the dotted name of its package."""
    root = next(each for each in path.parents if not (each / "__init__.py").exists())
    return root, ".".join(path.parent.relative_to(root).parts)


def is_safe_to_import(path: Path) -> bool:
    """Whether the file only imports, defines, and assigns results of plain expressions."""

    def is_plain(statement: ast.stmt) -> bool:
        has_call = any(isinstance(node, ast.Call) for node in ast.walk(statement))
        return isinstance(statement, _DEFINITIONS) or _is_main_block(statement) or not has_call

    return all(map(is_plain, ast.parse(path.read_bytes()).body))


def _needed_for(name: str, body: list[ast.stmt], file: str) -> list[ast.stmt]:
    statements = [each for each in body if not _is_main_block(each) and not _trains(each)]
    reads = {each: _names_read(_compiled(each, file)) for each in body}
    imported = {n for each in statements if isinstance(each, _IMPORTS) for n in _bound(each)}
    sets = {each: _bound(each) | (_changed(each) - imported) for each in statements}
    used = set().union(*reads.values())
    # An import whose name is never used is there for its effect, such as to register operators.
    wanted = {name, *_SETUP} | (imported - used)
    chosen: set[ast.stmt] = set()
    while more := [each for each in statements if each not in chosen and sets[each] & wanted]:
        chosen.update(more)
        wanted.update(*(reads[each] for each in more))
    return [each for each in statements if each in chosen]


def _compiled(statement: ast.stmt, file: str) -> CodeType:
    return compile(ast.Module([statement], []), file, "exec", dont_inherit=True)


def _names_read(code: CodeType) -> set[str]:
    loads = ("LOAD_NAME", "LOAD_GLOBAL")
    own = {each.argval for each in dis.get_instructions(code) if each.opname in loads}
    return own.union(*(_names_read(each) for each in code.co_consts if type(each) is CodeType))


def _bound(statement: ast.stmt) -> set[str]:
    instructions = dis.get_instructions(_compiled(statement, ""))
    names = {each.argval for each in instructions if each.opname == "STORE_NAME"}
    # A star import stores no name, and is counted as one that is never used.
    return names or ({"*"} if isinstance(statement, _IMPORTS) else set())


def _changed(node: ast.AST) -> set[str]:
    """What it may change in place, as `CONFIGS.append(x)` and `@op.register_fake` do."""
    if isinstance(node, _DEFINITIONS):
        targets, inner = node.decorator_list, []
    else:
        is_store = isinstance(getattr(node, "ctx", None), ast.Store)
        is_call = isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)
        targets = [node] if is_store or is_call else []  # type: ignore[list-item]
        inner = list(ast.iter_child_nodes(node))
    paths = [ast.unparse(each).split("(")[0].replace("[", ".[").split(".") for each in targets]
    owners = {".".join(path[:size]) for path in paths if len(path) > 1 for size in (1, 2)}
    return owners.union(*map(_changed, inner))


def _trains(node: ast.AST) -> bool:
    if isinstance(node, (*_DEFINITIONS, ast.Lambda)):
        return False
    method = getattr(node.func, "attr", None) if isinstance(node, ast.Call) else None
    return method in _TRAINING_METHODS or any(map(_trains, ast.iter_child_nodes(node)))


def _is_main_block(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and "__main__" in ast.unparse(statement.test)
