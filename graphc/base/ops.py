"""`paddle._C_ops`: the kernels that real code calls directly, for want of a public function."""

from __future__ import annotations

__all__: list[str] = []
