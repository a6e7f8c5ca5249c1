"""Runs a cell magic's body in the user's namespace."""

from __future__ import annotations

import ast
from inspect import CO_COROUTINE
from types import CodeType
from typing import NamedTuple

from attnscope.notebook.cells import Shell, running_number


class Body(NamedTuple):
    statements: CodeType
    # The last statement, if it is an expression whose value the cell shows.
    shown: CodeType | None

    @property
    def awaits(self) -> bool:
        return any(each.co_flags & CO_COROUTINE for each in self if each)

    def run(self, shell: Shell) -> object:
        __tracebackhide__ = True
        exec(self.statements, shell.user_global_ns, shell.user_ns)
        return self.shown and eval(self.shown, shell.user_global_ns, shell.user_ns)


def compile_body(shell: Shell, source: str, lines_above: int) -> Body:
    """With `lines_above`, tracebacks count lines as the cell does."""
    padding, compiler = "\n" * lines_above, shell.compile
    code = padding + shell.transform_cell(source)
    file = compiler.cache(code, running_number(shell), raw_code=padding + source)
    tree = shell.transform_ast(compiler.ast_parse(code, filename=file))
    last = tree.body[-1] if tree.body and not code.rstrip().endswith(";") else None
    with compiler.extra_flags(ast.PyCF_ALLOW_TOP_LEVEL_AWAIT):
        if not isinstance(last, ast.Expr):
            return Body(compiler(tree, file, "exec"), None)
        statements = compiler(ast.Module(tree.body[:-1], []), file, "exec")
        return Body(statements, compiler(ast.Expression(last.value), file, "eval"))
