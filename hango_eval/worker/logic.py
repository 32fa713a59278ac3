"""The part of a Python file that decides what one of its functions does.

A task whose check is edited has to be reviewed again. A comment, a new layout or an unrelated function in
the check's file is no such edit. When in doubt, code counts as related.
"""

import ast
from collections.abc import Iterable

_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
_Import = ast.Import | ast.ImportFrom
_REACHES_ANYTHING = {"globals", "eval", "exec"}
"""Code that uses one of these can call a function without naming it."""


def _names_in(nodes: Iterable[ast.AST]) -> set[str]:
    return {each.id for node in nodes for each in ast.walk(node) if isinstance(each, ast.Name)}


def _is_docstring(node: ast.AST) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _statements(module: ast.Module) -> list[ast.stmt]:
    """The statements that run on import, with one name to each import and no docstrings."""
    for node in ast.walk(module):
        if isinstance(node, _Definition | ast.Module):
            node.body = [each for each in node.body if not _is_docstring(each)]
    statements: list[ast.stmt] = []
    for node in module.body:
        if isinstance(node, ast.Import):
            statements += [ast.Import([name]) for name in node.names]
        elif isinstance(node, ast.ImportFrom):
            statements += [ast.ImportFrom(node.module, [name], node.level) for name in node.names]
        elif isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'":
            statements += node.orelse
        else:
            statements.append(node)
    return statements


def _defined_by(statement: ast.stmt) -> set[str] | None:
    """None if it does more than define names."""
    match statement:
        case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
            return {name}
        case ast.Import(names=[alias]) | ast.ImportFrom(names=[alias]) if alias.name != "*":
            return {alias.asname or alias.name.partition(".")[0]}
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            return {name}
    return None


def _run_on_import(statement: ast.stmt) -> set[str]:
    """The names that a definition uses as it is made, such as its decorators."""
    if isinstance(statement, ast.ClassDef):
        return _names_in([*statement.decorator_list, *statement.bases])
    if isinstance(statement, _Definition):
        return _names_in(statement.decorator_list)
    return _names_in(node for node in ast.walk(statement) if isinstance(node, ast.Call))


def _own_names(statements: list[ast.stmt]) -> dict[str, set[str]]:
    """Each name that the file defines, other than by importing it, with the names that it refers to."""
    own: dict[str, set[str]] = {}
    for statement in statements:
        if not isinstance(statement, _Import):
            for name in _defined_by(statement) or ():
                own.setdefault(name, set()).update(_names_in([statement]))
    return own


def _may_change(statement: ast.stmt, own: dict[str, set[str]]) -> set[str]:
    """The file's own names that a definition could alter, as a decorator does that fills a list."""
    names = _run_on_import(statement) & own.keys()
    while more := {each for name in names for each in own[name] if each in own} - names:
        names |= more
    return names


def _related(statements: list[ast.stmt], name: str) -> list[ast.stmt]:
    own = _own_names(statements)
    unrelated = {each: (_defined_by(each), _may_change(each, own)) for each in statements}
    reached = {name}
    while found := [
        statement
        for statement, (defined, changed) in unrelated.items()
        if defined is None or not reached.isdisjoint(defined | changed)
    ]:
        reached |= _names_in(found)
        for statement in found:
            del unrelated[statement]
    if reached & _REACHES_ANYTHING:
        return statements
    return [statement for statement in statements if statement not in unrelated]


def logic_of(source: str, name: str) -> str:
    """Text that changes only if the behaviour of `name` may have."""
    try:
        related = _related(_statements(ast.parse(source)), name)
        imports = sorted(ast.unparse(each) for each in related if isinstance(each, _Import))
        return "\n".join(
            [*imports, *(ast.unparse(each) for each in related if not isinstance(each, _Import))]
        )
    except (SyntaxError, ValueError, RecursionError):  # It may be written for a newer Python than the gate's.
        return source
