"""Classes that a captured function defines, and `locals()`."""

import pytest

import hybridize as hz

pytestmark = pytest.mark.usefixtures("evaluated")
scale = 5


def with_methods(x):
    offset = x.sum()

    class Base:
        """A docstring."""

        factor = 2
        start = x * factor

        def __init__(self, value):
            self.__value = value

        @property
        def value(self):
            return self.__value + offset

        @staticmethod
        def flip(y, sign=-1):
            return y * sign

    class Child(Base):
        def __init__(self, value):
            super().__init__(value * self.factor)

        @classmethod
        def of(cls, y):
            return cls(y + cls.start)

        def __call__(self):
            return self.flip(self.value)

    if offset > 0:
        Base.factor = 3
    return Child.of(x)(), isinstance(Child(x), Base), Child.__name__


def test_a_local_class_behaves_as_in_python():
    function = hz.to_static(with_methods)
    for values in ([1.0, 2.0], [1.0, -4.0]):
        got, want = function(hz.tensor(values)), with_methods(hz.tensor(values))
        assert (got[0].tolist(), got[1:]) == (want[0].tolist(), want[1:])
    assert function.captures == 1


def returns_an_object(x):
    class Box:
        content = x

    return Box()


def shadows_a_cell(x):
    class Box:
        x = 1

        def get(self):
            return x

    return Box().get()


def shadows_a_global(x):
    class Box:
        scale = scale

    return x * Box.scale


def has_slots(x):
    class Box:
        __slots__ = ()

    return x


@pytest.mark.parametrize("f", [returns_an_object, shadows_a_cell, shadows_a_global, has_slots])
def test_what_a_graph_cannot_repeat_is_refused(f):
    with pytest.raises(hz.CaptureError, match="Box"):
        hz.to_static(f)(hz.ones(2))


def passes_its_locals(x, factor=2):
    last = x
    while x.sum() < 9:
        last = x
        x = x * factor
    if x[0] > 6:
        extra = x + 1
    return locals()


@pytest.mark.parametrize("values", [[1.0, 2.0], [7.0, 3.0]])
def test_locals_has_the_variables_that_are_bound(values):
    got, want = (f(hz.tensor(values)) for f in (hz.to_static(passes_its_locals), passes_its_locals))
    assert repr(got) == repr(want)
