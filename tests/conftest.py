import os
import tempfile

import pytest

# One cache for the whole run, which starts empty and is never the user's own.
_cache = tempfile.TemporaryDirectory(prefix="graphc-tests-")
os.environ["GRAPHC_CACHE_DIR"] = _cache.name


@pytest.fixture(autouse=True)
def fresh_defaults():
    """Each test starts in eager mode, seeded, with empty default Programs and an empty Scope."""
    import graphc
    from graphc import static

    graphc.disable_static()
    graphc.set_default_dtype("float32")
    graphc.seed(0)
    with static.program_guard(static.Program(), static.Program()), static.scope_guard(static.Scope()):
        yield
    graphc.disable_static()
