import copy
import gc
import weakref

from graphc.graph.sizes import from_terms, symbol, terms_of


def test_equal_polynomials_are_one_object_whose_terms_have_one_order():
    a, b = symbol("first_a"), symbol("first_b")
    assert 3 + b * 2 + b * a is (a + 2) * b + 3 is copy.deepcopy(a * b + 2 * b + 3)
    assert list(terms_of(3 + b * 2 + b * a).values()) == [1, 2, 3]
    assert a + b - b is a


def test_a_size_that_nothing_uses_is_freed():
    (monomial,) = terms_of(symbol("passing"))
    references = [weakref.ref(x) for x in (monomial[0], from_terms({monomial: 1}), from_terms({monomial: 2, (): 1}))]
    del monomial
    gc.collect()
    assert [reference() for reference in references] == [None] * 3
