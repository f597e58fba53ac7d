"""Exceptions. One that nothing catches ends its path with a check that fails when it is reached."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from hybridize._capture.atoms import Held, is_constant
from hybridize._capture.interpreter import text
from hybridize._capture.merging import paths
from hybridize._capture.merging.paths import distributes
from hybridize._capture.state.machine import Exit, Handler, Machine
from hybridize._capture.state.signals import PathEnded
from hybridize._capture.state.stand_ins import Text
from hybridize._errors import CaptureError, GradientError, HybridizeError
from hybridize._ir import Source, dtypes
from hybridize._ops import checks, creation, dispatch


def adopt(m: Machine, error: BaseException) -> BaseException:
    """Take over an exception that native code has made."""
    if m.memory.is_outside(error):
        m.memory.add(error)
        for key, value in (vars(error) | {"args": error.args}).items():
            m.memory.store(error, key, value)
    return error


def throw_new(m: Machine, kind: type[BaseException], message: object) -> NoReturn:
    throw(m, adopt(m, kind(message)))


@distributes
def throw(m: Machine, error: BaseException) -> NoReturn:
    error = m.decided(error)
    if id(error) not in m.stacks:
        m.stacks[id(error)] = m.stack()
        m.raised_at[id(error)] = (m.location(), m.trace.module)
    for handler in reversed(m.handlers):
        if isinstance(error, handler.catches):
            exit = handler.target or Exit()
            handler.exits.append(exit)
            m.suspend(exit, None if handler.target else error)
    _fail(m, error)
    raise PathEnded


def native(m: Machine, function: Callable[..., Any], /, *args: object, **kwargs: object) -> Held:
    """Call native code. What it raises is raised in the interpreted program."""
    try:
        return function(*args, **kwargs)
    except (CaptureError, RecursionError):
        raise
    except GradientError:
        m.note_gradient_use()
        raise
    except Exception as error:
        failure = error.with_traceback(None)
    throw(m, adopt(m, failure))


def catching(m: Machine, kind: Held, function: Held, instead: Any) -> Held:
    """The value of `function` or, on the paths where it raises `kind`, of `instead`."""
    done, caught = Exit(lenient=True), Exit()
    with m.handling(Handler(kind, target=caught)):
        m.run_to(done, function)
    m.run_to(done, lambda: (paths.join(m, caught), instead())[1])
    return paths.join(m, done)


def _contents(m: Machine, error: BaseException) -> tuple[list[Any], dict[str, Any]]:
    """The arguments and the attributes that an exception has on this path."""
    names = [] if m.memory.is_outside(error) else m.memory.attribute_names(error)
    state = {name: m.decided(m.memory.load(error, name)) for name in names}
    arguments = [m.outside.settled(m.decided(a)) for a in state.pop("args", error.args)]
    state = {name: m.outside.settled(value) for name, value in state.items()}
    if isinstance(error, HybridizeError):
        state.pop("layer", None)
        arguments = [state.pop("message")] if "message" in state else arguments
    return arguments, state


@distributes
def _fail(m: Machine, error: BaseException) -> NoReturn:
    arguments, state = _contents(m, error)
    is_known = all(map(is_constant, arguments))
    if not is_known and len(arguments) > 1 or any(text.is_symbolic(m, v) for v in state.values()):
        raise CaptureError(
            f"This {type(error).__name__} holds values that only the run knows. "
            "Put them in its message with an f-string."
        )
    message: Any = "" if not arguments else text.to_text(m, arguments[0])
    template, values, numbers = text.fields(m, message)
    if is_known and not m.memory.is_outside(error):
        error.args = tuple(arguments)
        vars(error).update(state)
    plain = len(arguments) < 2 and all(isinstance(a, str | Text) for a in arguments)
    kind = (
        type(error) if plain and _takes_message(error, state) else _raiser(error, is_known, state)
    )
    location, module = m.raised_at.get(id(error), (m.location(), m.trace.module))
    with m.unhandled(), m.trace.attributed_to(Source("raise", location, module)):
        never = creation.number(False, dtypes.bool_)
        dispatch.apply_all(checks.Check(template, numbers, kind), [never, *values])
    top = m.path
    while top.parent is not None and len(top.parent.arms) == 1:
        top = top.parent
    if top is m.root and is_known:
        m.failure = error
    paths.kill(m)
    raise PathEnded


def _takes_message(error: BaseException, state: dict[str, Any]) -> bool:
    if isinstance(error, HybridizeError):
        return type(error).__init__ is HybridizeError.__init__
    return not state and not hasattr(type(error).__init__, "__code__")


def _raiser(error: BaseException, is_known: bool, state: dict[str, Any]) -> type[BaseException]:
    """A class whose call copies an exception that has a constructor of its own."""
    kind, arguments = type(error), error.args

    def copy(_: type, *message: str) -> BaseException:
        made = kind.__new__(kind)
        made.args = arguments if is_known else message
        vars(made).update(vars(error) | state)
        return made

    return type(kind.__name__, (kind,), {"__new__": copy})
