"""`Machine`: everything that one attempt at a capture knows."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NoReturn, Protocol

from hybridize._capture.atoms import Held
from hybridize._capture.front_ends import FrontEnd
from hybridize._capture.state.capture_trace import CaptureTrace
from hybridize._capture.state.foreign import Foreign
from hybridize._capture.state.memory import RESULT, Globals, Memory, State
from hybridize._capture.state.outside_reads import Outside
from hybridize._capture.state.policy import Policy
from hybridize._capture.state.signals import PathEnded, Restart, Undecided
from hybridize._capture.state.stand_ins import Choice, clock
from hybridize._capture.syntax.scopes import FunctionScope
from hybridize._errors import CaptureError, Location, is_library_file
from hybridize._ir import Block, Value
from hybridize._marks import ON_BEHALF_MODULES, OUR_MODULES
from hybridize._ops.mode import mode
from hybridize._ops.scalar import Scalar


@dataclass(eq=False)
class Path:
    """A node of the tree of branches that are still open. Only a leaf has a state."""

    block: Block
    state: State
    parent: Path | None = None
    condition: Value | None = None
    # Two arms; or one that goes on in the same block, after the other has raised.
    arms: tuple[Path, ...] = ()
    forked: int = 0
    location: Location | None = None
    exit: Exit | None = None
    is_dead: bool = False
    lesson: Any = None

    def leaves(self) -> list[Path]:
        found, pending = [], [self]
        while pending:
            path = pending.pop()
            pending += reversed(path.arms)
            if not path.arms and not path.is_dead:
                found.append(path)
        return found


@dataclass(eq=False)
class Exit:
    """A place in the code that paths wait to go on from, such as the end of a function.

    With `lenient`, tensors of different ranks that arrive here become a `Choice`.
    """

    lenient: bool = False
    # The same for variables: `total = zeros(())` may have changed its rank on a first trip.
    follows_peeling: bool = False
    paths: list[Path] = field(default_factory=list)


@dataclass(eq=False)
class Handler:
    """Takes the paths that raise `catches`. Of those exceptions, it may swallow `swallows`."""

    catches: Any
    swallows: Any = ()
    location: Location | None = None
    exits: list[Exit] = field(default_factory=list)
    # Where all the paths go if the exception itself is of no interest.
    target: Exit | None = None


@dataclass(eq=False)
class Frame:
    """One activation of a function or a comprehension. Its variables are slots of this object."""

    scope: FunctionScope
    globals: Globals
    cells: dict[str, Any]
    parent: Frame | None = None
    node: ast.AST | None = None
    line: int = 0
    jumps: dict[str, Exit] = field(default_factory=dict)
    depth: int = 0
    # In a generator: what a yield does, and the yield that execution is being taken back to.
    on_yield: Callable[[Any, ast.AST], Any] | None = None
    is_driven: bool = False
    resuming: Any = None

    @property
    def location(self) -> Location:
        code = self.scope.code
        return Location(code.co_filename, self.line or code.co_firstlineno, code.co_name)


class Watcher(Protocol):
    def watch(self, owner: object, key: str, label: str) -> None: ...


class Machine:
    def __init__(self, policy: Policy, caller: Location | None, caller_grad_mode: bool) -> None:
        self.policy, self.caller, self.caller_grad_mode = policy, caller, caller_grad_mode
        self.frames: list[Frame] = []
        self.handlers: list[Handler] = []
        self.handled: list[Any] = []  # the exceptions of the `except` blocks that are running
        self.memory = Memory(self)
        self.outside = Outside(self)
        self.trace = CaptureTrace(self)
        self.root = self.path = Path(self.trace.graph, State())
        # How many branches and loops that only the run decides enclose the running code.
        self.depth = 0
        self.last_fork = 0
        # For a flag: the flag that it negates, or the options of a `Choice` for which it is true.
        self.negations: dict[Value, Any] = {}
        self.implications: dict[Value, tuple[Choice, frozenset[int]]] = {}
        # Loops: those found to need a `While`, or a first trip of their own; the slots that they
        # carry; and the counters of those that could be unrolled.
        self.rolled: set[Hashable] = set()
        self.peeled: set[Hashable] = set()
        self.carried: dict[Hashable, set[Any]] = {}
        self.fixed_loops: dict[Any, Hashable] = {}
        self.unrolling = 1
        self.has_rolled_loops = False
        self.has_run_for_real = False
        self.is_streaming = False  # the call has given a generator, whose yields the graph makes
        self.module_paths: dict[int, str] = {}
        self.visits: set[tuple[int, int]] = set()  # of recursions over sub-modules
        self.modules: list[Any] = []
        self.uses_gradients = False
        self.compares_identities = False
        self.eager_calls: list[Watcher] = []
        # By class and name: the bases that were searched, and what they define.
        self.class_attributes: dict[tuple[int, str], tuple[Any, Any]] = {}
        # The exception that ends every path, with the user's frames when it was raised.
        self.failure: BaseException | None = None
        self.stacks: dict[int, list[Location]] = {}
        self.raised_at: dict[int, tuple[Location | None, str]] = {}
        # By the id of each context variable that the call uses: what holds its value.
        self.context_slots: dict[int, Any] = {}
        self.foreign = Foreign(self, policy.front_end) if policy.front_end else None

    @property
    def hands_back(self) -> bool:
        """Whether the results are to be another library's tensors."""
        return self.foreign is not None and self.policy.inner_front_end is None

    @property
    def dialect(self) -> FrontEnd | None:
        """The front end that gives tensors their meaning in the running code. Ours keeps its own."""
        if self.foreign is None:
            return None
        for frame in reversed(self.frames):
            module = frame.globals.names.get("__name__")
            if module not in ON_BEHALF_MODULES:
                return None if module in OUR_MODULES else self.foreign.front_end
        return self.foreign.front_end

    @property
    def state(self) -> State:
        return self.path.state

    def location(self) -> Location | None:
        for frame in reversed(self.frames):
            if not is_library_file(frame.scope.code.co_filename):
                return frame.location
        return self.caller

    def stack(self) -> list[Location]:
        return [f.location for f in self.frames if not is_library_file(f.location.file)]

    def site(self) -> Hashable:
        """Names the running statement together with the calls that led to it."""
        return tuple((frame.scope.code, frame.node or frame.line) for frame in self.frames)

    @contextmanager
    def running(self, frame: Frame) -> Iterator[None]:
        self.frames.append(frame)
        try:
            yield
        except Undecided:
            # Repeating the whole call for each option would repeat what it has done so far.
            raise CaptureError(
                "The type of this value depends on the data, which cannot be captured here. "
                "Give it the same type on every path."
            ) from None
        except Exception as error:
            self.stacks.setdefault(id(error), self.stack())
            self.memory.objects[id(error)] = error
            raise
        finally:
            self.frames.pop()

    @contextmanager
    def handling(self, handler: Handler) -> Iterator[None]:
        self.handlers.append(handler)
        try:
            yield
        finally:
            self.handlers.pop()

    @contextmanager
    def unhandled(self) -> Iterator[None]:
        """For checks of the capture's own, which no `try` of the user's is meant to catch."""
        handlers, self.handlers = self.handlers, []
        try:
            yield
        finally:
            self.handlers = handlers

    def note_gradient_use(self) -> None:
        """From here on it matters whether the caller has gradients on, and for which arguments."""
        self.uses_gradients = True
        if self.policy.follows_grad_mode:
            return
        samples = (entry.sample for entry in self.outside.inputs.values())
        if not self.caller_grad_mode or any(getattr(s, "requires_grad", False) for s in samples):
            self.policy.follows_grad_mode = True
            raise Restart

    def note_read(self, owner: object, key: str) -> None:
        if self.eager_calls and self.memory.is_outside(owner):
            for call in self.eager_calls:
                call.watch(owner, key, self.outside.slot_label(owner, key))

    # Moving between paths.

    def pause(self) -> Path:
        self.state.facts = self.trace.scope.facts
        self.state.grad_modes = (*mode.saved_grad_modes, mode.grad_enabled)
        return self.path

    def resume(self, path: Path) -> None:
        self.path, self.trace.block = path, path.block
        *mode.saved_grad_modes, mode.grad_enabled = path.state.grad_modes
        self.trace.restore(path.state)

    def suspend(self, exit: Exit, value: object = None) -> NoReturn:
        """Leave the current path waiting at an exit, with a value to hand over."""
        self.memory.objects[id(exit)] = exit
        self.state.heap[id(exit), RESULT] = value
        self.pause().exit = exit
        exit.paths.append(self.path)
        raise PathEnded

    def run_to(self, exit: Exit, function: Callable[[], Any]) -> None:
        """Run a function, and suspend the path that comes out of it, if one does."""
        try:
            self.suspend(exit, function())
        except PathEnded:
            return

    def fork(self, flag: Scalar) -> tuple[Path, Path]:
        """Split the current path into those on which a flag is true and false."""
        if flag.value in self.negations:
            if_false, if_true = self.fork(self.negations[flag.value])
            return if_true, if_false
        parent = self.pause()
        parent.condition, parent.location = flag.value, self.location()
        arms = parent.arms = (self._new_arm(parent), self._new_arm(parent))
        for arm, outcome in zip(arms, (True, False), strict=True):
            arm.state.known[flag.value] = outcome
            if flag.value in self.implications:
                choice, options = self.implications[flag.value]
                possible = frozenset(arm.state.possible(choice))
                arm.state.known[choice] = (
                    possible & options if outcome else possible - options
                ) or possible
            if flag.comparison and flag.comparison[0] is (operator.eq if outcome else operator.ne):
                arm.lesson = flag.comparison[1:]
        return arms

    def _new_arm(self, parent: Path) -> Path:
        parent.forked = self.last_fork = next(clock)
        return Path(self.trace.new_block(), parent.state.copy(), parent)

    # Choices.

    def narrowed(self, value: object) -> Held:
        """The option of a `Choice` that this path has settled on, or else the value itself."""
        while type(value) is Choice and len(self.state.known.get(value, ())) == 1:
            value = value.options[self.state.possible(value)[0]]
        return value

    def decided(self, value: object) -> Held:
        """A value that is no `Choice`. Call it under `distributes`, before any side effect."""
        if type(value) is Choice:
            value = self.narrowed(value)
            if type(value) is Choice:
                raise Undecided(value)
        return value
