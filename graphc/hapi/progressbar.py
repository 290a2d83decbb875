"""The display of one pass over the data. Callbacks of users' own import it by this name."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterable
from typing import Any, TextIO

import numpy as np
from tqdm import tqdm


def _shown(logged: Any) -> str:
    if isinstance(logged, list):
        return " ".join(map(_shown, logged))
    is_float = isinstance(logged, float | np.floating)
    return format(logged, ".4f" if abs(logged) > 1e-3 else ".4e") if is_float else str(logged)


class ProgressBar:
    """Shows `num` steps as a bar if `verbose` is 1, and as a line for each update if it is more."""

    def __init__(
        self,
        num: int | None = None,
        width: int = 30,
        verbose: int = 1,
        start: bool = True,
        file: TextIO | None = None,
        name: str = "step",
    ) -> None:
        self._num, self._verbose, self.file, self.name = num, verbose, file or sys.stdout, name
        layout = f"{{l_bar}}{{bar:{width}}}{{r_bar}}" if num else None
        self._bar = tqdm(total=num, unit=name, file=self.file, bar_format=layout) if verbose == 1 else None
        self.start()

    def start(self) -> None:
        self._start = time.perf_counter()

    def update(self, current_num: int, values: Iterable[tuple[str, Any]] = ()) -> None:
        fields = [f"{name}: {_shown(logged)}" for name, logged in values]
        if self._bar is not None:
            self._bar.set_postfix_str(" - ".join(fields), refresh=False)
            self._bar.update(current_num - self._bar.n)
        elif self._verbose:
            count = f"{current_num:{len(str(self._num))}}/{self._num}" if self._num else f"{current_num:3}"
            pace = f"{1000 * (time.perf_counter() - self._start) / max(current_num, 1):.1f}ms/{self.name}"
            print(f"{self.name} {count}", *fields, pace, sep=" - ", file=self.file, flush=True)
        if current_num == self._num:
            self.close()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
