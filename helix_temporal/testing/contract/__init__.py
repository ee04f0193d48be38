"""The tests that every store backend passes unchanged. They need pytest and pytest-asyncio.

```python
class TestMyBackend(BackendContract):
    @pytest.fixture
    def new_backend(self, empty_database):
        return lambda: MyBackend(empty_database.url)
```
"""

from pkgutil import iter_modules

import pytest

# Before the import, or a failed assertion would not show its values.
pytest.register_assert_rewrite(*(f"{__name__}.{each.name}" for each in iter_modules(__path__)))

from helix_temporal.testing.contract.suite import BackendContract  # noqa: E402

__all__ = ["BackendContract"]
