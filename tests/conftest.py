import os
import tempfile

# Test processes run side by side, where other libraries' spinning threads only get in the way.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault(
    "HYBRIDIZE_CACHE", os.path.join(tempfile.gettempdir(), f"hybridize-tests-{os.getuid()}")
)
