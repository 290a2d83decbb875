"""Symbolic sizes: canonical polynomials over run-time integers.

A `Size` is a Python int or an `Expr`. Equal polynomials compare equal, so `==` means "provably equal" and `!=`
means only "not proven equal". The same algebra serves as the index arithmetic of kernels, where a symbol is a loop
counter with a known extent. A remainder is spelled `a - b * (a // b)`, so that unflattening an index and flattening
it again cancels by itself.
"""

from __future__ import annotations

import functools
import itertools
import math
import weakref
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

from graphc.graph.forking import INTERNING, remembered

Size: TypeAlias = "int | Expr"
Shape: TypeAlias = "tuple[Size, ...]"
Monomial: TypeAlias = "tuple[Atom, ...]"

T = TypeVar("T")
_INTERNED: weakref.WeakValueDictionary[Hashable, Any] = weakref.WeakValueDictionary()
memoized = functools.lru_cache(maxsize=4096, typed=True)  # Repeated layers ask the same questions.
_USUAL_SIZE = 32


def interned(key: Hashable, make: Callable[[], T]) -> T:
    """Return the one object with this key, so that those compare and hash by identity."""
    with INTERNING:
        found: T | None = _INTERNED.get(key)
        if found is None:
            found = _INTERNED[key] = make()
        return found


class Atom:
    """A factor that the polynomial algebra does not look into."""

    text: str
    symbols: frozenset[Symbol]
    nonnegative = True
    extent: Size | None = None  # If set, 0 <= atom < extent.
    calls = 0  # How many its text has.

    @remembered
    def size(self) -> Expr:
        return Expr({(self,): 1})

    def substitute(self, mapping: dict[Atom, Size]) -> Size:
        return self.size

    def __repr__(self) -> str:
        return self.text


class Symbol(Atom):
    """A named, non-negative run-time integer."""

    typical = 128  # What cost models take it to be.

    def __init__(self, name: str, extent: Size | None = None) -> None:
        self.text, self.extent = name, extent
        self.symbols = frozenset([self])


class Call(Atom):
    """One of `FUNCTIONS` applied to sizes."""

    def __init__(self, function: str, args: Shape) -> None:
        self.function, self.args = function, args
        self.text = f"{function}({','.join(map(str, args))})"
        self.symbols = frozenset().union(*map(symbols_of, args))
        self.calls = 1 + sum(map(calls_in, args))
        self.nonnegative = (any if function == "max" else all)(map(is_nonnegative, args))
        if function == "div" and self.nonnegative and isinstance(args[1], int):
            top = _bound(args[0], upper=True)
            self.extent = top // args[1] + 1 if isinstance(top, int) else None

    def substitute(self, mapping: dict[Atom, Size]) -> Size:
        args = tuple(_substituted(arg, mapping) for arg in self.args)
        return self.size if args == self.args else FUNCTIONS[self.function](*args)


class Expr:
    """A polynomial that is not a constant: each monomial with its non-zero coefficient, the leading one first.

    Equal ones are one object, so that a remembered answer about one is found without running any Python.
    """

    __slots__ = ("__weakref__", "_text", "atoms", "symbols", "terms")

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = dict(sorted(terms.items(), key=_precedence)) if len(terms) > 1 else terms
        self.atoms: tuple[Atom, ...] = tuple(itertools.chain.from_iterable(self.terms))
        self.symbols: frozenset[Symbol] = frozenset().union(*[atom.symbols for atom in self.atoms])
        self._text = ""

    def __deepcopy__(self, memo: dict[int, Any]) -> Expr:
        return self

    def __add__(self, other: Size) -> Size:
        return _sum(self, other) if isinstance(other, (int, Expr)) else NotImplemented

    def __mul__(self, other: Size) -> Size:
        return _product(self, other) if isinstance(other, (int, Expr)) else NotImplemented

    def __radd__(self, other: int) -> Size:
        return self.__add__(other)

    def __rmul__(self, other: int) -> Size:
        return self.__mul__(other)

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: int) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return floor_div(self, other)

    def __rfloordiv__(self, other: int) -> Size:
        return floor_div(other, self)

    def __mod__(self, other: Size) -> Size:
        return self - other * floor_div(self, other)

    def __rmod__(self, other: int) -> Size:
        return other - self * floor_div(other, self)

    def __bool__(self) -> bool:
        raise TypeError(f"the size {self} is known only at run time, so Python cannot branch on it")

    def __repr__(self) -> str:
        if not self._text:
            text = ""
            for monomial, coefficient in self.terms.items():
                factors = [str(abs(coefficient))] * (abs(coefficient) != 1 or not monomial) + list(map(repr, monomial))
                text += ("-" if coefficient < 0 else "+") + "*".join(factors)
            self._text = text.removeprefix("+")
        return self._text


def _precedence(term: tuple[Monomial, int]) -> tuple[int, str]:
    return -len(term[0]), repr(term[0])


@memoized
def _sum(size: Expr, other: Size) -> Size:
    return total((size, other))


@memoized
def _product(size: Expr, other: Size) -> Size:
    terms: dict[Monomial, int] = {}
    for left, a in size.terms.items():
        for right, b in terms_of(other).items():
            monomial = tuple(sorted(left + right, key=repr)) if left and right else left + right
            terms[monomial] = terms.get(monomial, 0) + a * b
    return from_terms(terms)


def terms_of(size: Size) -> dict[Monomial, int]:
    return size.terms if isinstance(size, Expr) else {(): size} if size else {}


def from_terms(terms: dict[Monomial, int]) -> Size:
    if 0 in terms.values():
        terms = {monomial: coefficient for monomial, coefficient in terms.items() if coefficient}
    if len(terms) == (() in terms):
        return terms.get((), 0)
    if len(terms) == 1 and len(monomial := next(iter(terms))) == 1 and terms[monomial] == 1:
        return monomial[0].size  # As a key, the atom would keep its own size alive.
    return interned(frozenset(terms.items()), lambda: Expr(terms))


def symbol(name: str) -> Expr:
    return interned(name, lambda: Symbol(name)).size


def symbol_near(name: str, typical: int) -> Expr:
    """One whose usual value is known. That is in its name, and so in the key of the code that is tuned for it."""
    size = symbol(f"{name}_near_{typical}")
    for atom in symbols_of(size):
        atom.typical = typical
    return size


def as_atom(size: Size) -> Atom | None:
    """The atom that `size` consists of, if that is all it is."""
    if isinstance(size, Expr) and len(size.terms) == 1:
        ((monomial, coefficient),) = size.terms.items()
        if coefficient == 1 and len(monomial) == 1:
            return monomial[0]
    return None


def as_symbol(size: Size) -> Symbol | None:
    atom = as_atom(size)
    return atom if isinstance(atom, Symbol) else None


def atoms_of(size: Size) -> tuple[Atom, ...]:
    return size.atoms if isinstance(size, Expr) else ()


def calls_in(size: Size) -> int:
    return sum(atom.calls for atom in atoms_of(size))


def symbols_of(size: Size) -> frozenset[Symbol]:
    return size.symbols if isinstance(size, Expr) else frozenset()


def substitute(size: Size, mapping: Mapping[Atom, Size]) -> Size:
    """Replace atoms, also inside other atoms. With an int for every symbol, this evaluates `size`."""
    return size if isinstance(size, int) else _substituted(size, dict(mapping))


def _substituted(size: Size, known: dict[Atom, Size]) -> Size:
    """`known` grows by each atom that is met, since nested ones share their parts."""
    if isinstance(size, int):
        return size
    for atom in size.atoms:
        if atom not in known:
            known[atom] = atom.substitute(known)
    return _with_atoms(size, *map(known.__getitem__, size.atoms))


@memoized
def _with_atoms(size: Expr, *values: Size) -> Size:
    remaining = iter(values)
    return total([c * product(itertools.islice(remaining, len(monomial))) for monomial, c in size.terms.items()])


def guess(size: Size) -> int:
    """For choosing between two ways that are both right."""
    number = substitute(size, dict.fromkeys(symbols_of(size), _USUAL_SIZE))
    assert isinstance(number, int)
    return number


def product(sizes: Iterable[Size]) -> Size:
    return math.prod(sizes)


def total(sizes: Iterable[Size]) -> Size:
    terms: dict[Monomial, int] = {}
    for size in sizes:
        for monomial, coefficient in terms_of(size).items():
            terms[monomial] = terms.get(monomial, 0) + coefficient
    return from_terms(terms)


def _bound(size: Size, upper: bool) -> Size | None:
    """A bound on `size` in terms of its unbounded atoms, or None if a sign is unknown."""
    terms = []
    for monomial, coefficient in terms_of(size).items():
        term: Size = coefficient
        for atom in monomial:
            if not atom.nonnegative:
                return None
            extreme = (coefficient > 0) == upper
            term = term * (atom.size if atom.extent is None else atom.extent - 1 if extreme else 0)
        terms.append(term)
    return total(terms)


@memoized
def is_nonnegative(size: Size) -> bool:
    """Whether `size >= 0` is provable."""
    if isinstance(size, int):
        return size >= 0
    if all(c > 0 and all(atom.nonnegative for atom in m) for m, c in size.terms.items()):
        return True
    low = _bound(size, upper=False)
    return low is not None and all(coefficient > 0 for coefficient in terms_of(low).values())


def is_surely_nonnegative(size: Size, reach: int = 3) -> bool:
    """A costlier proof, for dropping a check: a maximum is at least each of its arguments, and a minimum at most.

    No size is simplified by it, since the form of those in a stored Program must stay what the type rules give.
    """
    if is_nonnegative(size):
        return True
    for monomial, coefficient in terms_of(size).items() if reach and len(terms_of(size)) <= 6 else ():
        atom = monomial[0] if len(monomial) == 1 else None
        if isinstance(atom, Call) and atom.function in ("max", "min"):
            options = (is_surely_nonnegative(size + (x - atom.size) * coefficient, reach - 1) for x in atom.args)
            return (any if (atom.function == "max") == (coefficient > 0) else all)(options)
    return False


def is_below(size: Size, limit: Size) -> bool:
    """Whether `0 <= size < limit` is provable."""
    return is_nonnegative(size) and is_nonnegative(limit - 1 - size)


def _call(function: str, *args: Size) -> Size:
    return interned((function, args), lambda: Call(function, args)).size


@memoized
def divide_terms(size: Size, divisor: Size) -> tuple[Size, Size]:
    """Split `size` into `quotient * divisor + rest` by the terms that the divisor's leading term divides."""
    lead, scale = next(iter(divisor.terms.items())) if isinstance(divisor, Expr) else ((), divisor)
    quotient: dict[Monomial, int] = {}
    for monomial, coefficient in terms_of(size).items():
        if coefficient % scale == 0 and all(monomial.count(atom) >= lead.count(atom) for atom in lead):
            factors = list(monomial)
            for atom in lead:
                factors.remove(atom)
            quotient[tuple(factors)] = coefficient // scale
    whole = from_terms(quotient)
    return whole, size - whole * divisor


def floor_div(size: Size, divisor: Size) -> Size:
    """`size // divisor`. A zero divisor gives 0, so that evaluating a size cannot trap."""
    if divisor == 0 or divisor == 1:
        return size * divisor
    if isinstance(size, int) and isinstance(divisor, int):
        return size // divisor
    return _symbolic_quotient(size, divisor)


@memoized
def _symbolic_quotient(size: Size, divisor: Size) -> Size:
    whole, rest = divide_terms(size, divisor)
    if rest == 0 or is_below(rest, divisor):
        return whole
    if isinstance(rest, int) and isinstance(divisor, int):
        return whole + rest // divisor
    if not is_nonnegative(divisor):
        return _call("div", size, divisor)
    if isinstance(divisor, Expr) and len(divisor.terms) > 1:
        whole, rest = 0, size
    inner = as_atom(rest)
    if isinstance(inner, Call) and inner.function == "div" and is_nonnegative(inner.args[1]):
        return whole + floor_div(inner.args[0], inner.args[1] * divisor)
    for factor in _common_factors(rest, divisor):
        (coarse, fine), (reduced, left) = divide_terms(rest, factor), divide_terms(divisor, factor)
        if left == 0 and is_below(fine, factor):  # (g*a + r) // (g*b) is a // b when 0 <= r < g.
            return whole + floor_div(coarse, reduced)
    return whole + _call("div", rest, divisor)


@memoized
def stride_of(size: Size, atom: Atom) -> Size:
    """What `atom` is multiplied by, leaving aside the other atoms that it appears inside."""
    terms = terms_of(size).items()
    return from_terms({tuple(a for a in factors if a is not atom): c for factors, c in terms if atom in factors})


def _common_factors(size: Size, divisor: Size) -> Sequence[Size]:
    """What the divisor may share with some terms of `size`: a number, or the stride of a loop counter."""
    if isinstance(divisor, int):
        return sorted({math.gcd(c, divisor) for c in terms_of(size).values()} - {1, divisor}, reverse=True)
    counters = dict.fromkeys(atom for atom in atoms_of(size) if isinstance(atom, Symbol) and atom.extent is not None)
    return [stride for stride in (stride_of(size, atom) for atom in counters) if stride not in (1, divisor)]


def ceil_div(size: Size, divisor: Size) -> Size:
    return floor_div(size + divisor - 1, divisor)


@memoized
def _extreme(function: str, a: Size, b: Size) -> Size:
    for larger, smaller in ((a, b), (b, a)):
        if is_nonnegative(larger - smaller):
            return larger if function == "max" else smaller
    for outer, bound in ((a, b), (b, a)):  # max(max(p, q) + c, bound) is max(p + c, bound) if q + c <= bound.
        shift = terms_of(outer).get((), 0)
        inner = as_atom(outer - shift)
        if isinstance(inner, Call) and inner.function == function and isinstance(bound, int):
            for kept, dropped in (inner.args, inner.args[::-1]):
                if isinstance(dropped, int) and _extreme(function, dropped + shift, bound) == bound:
                    return _extreme(function, kept + shift, bound)
    return _call(function, *sorted((a, b), key=repr))


def max_size(a: Size, b: Size) -> Size:
    return _extreme("max", a, b)


def min_size(a: Size, b: Size) -> Size:
    return _extreme("min", a, b)


def join(*sizes: Size) -> Size:
    """The size that broadcasting gives: the one that is not 1."""
    members: set[Size] = set()
    for size in set(sizes):
        atom = as_atom(size)
        members.update(atom.args if isinstance(atom, Call) and atom.function == "join" else [size])
    members.discard(1)
    constants = [size for size in members if isinstance(size, int)]
    if constants or len(members) < 2:
        return max(constants) if constants else members.pop() if members else 1
    return _call("join", *sorted(members, key=repr))


def repeats(whole: Size, part: Size) -> Size:
    """How many times broadcasting repeats `part` to fill `whole`: `whole` if `part` is 1, else 1."""
    if isinstance(part, int) or part == whole:
        return whole if part == 1 else 1
    return _call("repeats", whole, part)


def as_one(size: Size) -> Size:
    """The same number as a single atom, which a run computes once."""
    return size if isinstance(size, int) or len(size.terms) == 1 else _call("one", size)


def partial_sums(sizes: Sequence[Size]) -> list[Size]:
    """The sum of the sizes before each. A long one has few terms all the same: atoms for aligned runs of 8, 16, ..."""
    sums, runs = list[Size](), list[Size]()
    for count, size in enumerate(sizes, 1):
        sums.append(total(runs))
        runs.append(size)
        for _ in range(1, (count & -count).bit_length()):
            joined = runs.pop() + runs.pop()
            is_long = len(terms_of(joined)) > 4 or any(
                isinstance(a, Call) and a.function == "one" for a in atoms_of(joined)
            )
            runs.append(as_one(joined) if is_long else joined)
    return sums


FUNCTIONS: dict[str, Callable[..., Size]] = {
    "div": floor_div,
    "max": max_size,
    "min": min_size,
    "join": join,
    "repeats": repeats,
    "one": as_one,
}
