"""`class` statements."""

from __future__ import annotations

import ast
import types

from hybridize._capture.atoms import UNSET, Held
from hybridize._capture.interpreter import calls, expressions, statements, variables
from hybridize._capture.state.machine import Frame, Machine
from hybridize._capture.state.memory import CELL
from hybridize._errors import CaptureError

METHOD_WRAPPERS = (staticmethod, classmethod, property)
_MEMBERS = (ast.FunctionDef, ast.Assign, ast.AnnAssign, ast.Expr, ast.Pass)
# These change how a class is made, or what it makes.
_HOOKS = {"__slots__", "__new__", "__init_subclass__", "__class_getitem__", "__del__"}


def _require(holds: bool, node: ast.ClassDef, feature: str) -> None:
    if not holds:
        raise CaptureError(
            f"The class {node.name} has {feature}, so it cannot be defined in a graph. Move it out "
            "of the captured function."
        )


def _is_plain(base: object) -> bool:
    return type(base) is type and not any("__init_subclass__" in vars(b) for b in base.__mro__[:-1])


def _members(m: Machine, frame: Frame, node: ast.ClassDef, own_cell: Held) -> dict[str, Held]:
    scope = frame.scope.class_body(node)
    _require(not scope.variables & _HOOKS, node, "a hook of class creation")
    _require(not scope.shadows(frame.scope), node, "an attribute named like a variable it reads")
    inner = variables.new_frame(m, scope, frame.globals.names, {"__class__": own_cell}, frame)
    with m.running(inner):
        statements.run_block(m, inner, node.body)
    found = {scope.mangled(name): m.memory.load(inner, name) for name in scope.variables}
    m.memory.forget(inner)
    return {name: value for name, value in found.items() if value is not UNSET}


def define(m: Machine, frame: Frame, node: ast.ClassDef) -> None:
    decorators = [expressions.evaluate(m, frame, part) for part in node.decorator_list]
    bases = tuple(m.decided(expressions.evaluate(m, frame, part)) for part in node.bases)
    _require(not node.keywords and all(map(_is_plain, bases)), node, "a metaclass or a base's hook")
    _require(all(isinstance(part, _MEMBERS) for part in node.body), node, "a statement in its body")
    own_cell = m.memory.add(types.CellType())
    members = _members(m, frame, node, own_cell)
    # Capture reads the slots. The real class has the methods, for tests such as `callable`.
    methods = {
        k: v for k, v in members.items() if type(v) in (types.FunctionType, *METHOD_WRAPPERS)
    }
    others = [value for name, value in members.items() if name not in methods]
    _require(not any(hasattr(type(x), "__set_name__") for x in others), node, "a descriptor")
    about = {"__module__": frame.globals.names.get("__name__"), "__doc__": ast.get_docstring(node)}
    about["__qualname__"] = f"{frame.scope.code.co_qualname}.<locals>.{node.name}"
    kind = m.memory.add(type(node.name, bases, about | methods))
    for name, value in (dict(vars(kind)) | members).items():
        m.memory.store(kind, name, value)
    m.memory.store(own_cell, CELL, kind)
    for decorator in reversed(decorators):
        kind = calls.call(m, decorator, [kind], {})
    variables.store(m, frame, node.name, kind)
