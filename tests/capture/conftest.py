import pytest
from capture.random_programs import without_compiler


@pytest.fixture
def evaluated():
    """Run graphs with NumPy: the test is about what is captured, and compiling takes longer."""
    with without_compiler():
        yield
