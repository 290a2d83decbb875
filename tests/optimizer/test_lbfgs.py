import numpy as np
import pytest
from scipy.optimize import rosen

import graphc
from graphc import optimizer


def rosenbrock(**options):
    head, tail = (graphc.to_tensor(part, "float64", stop_gradient=False) for part in ([-1.2], [[1.0], [0.5]]))
    trainer = optimizer.LBFGS(parameters=[{"params": [head]}, {"params": [tail]}], **options)

    def closure():
        trainer.clear_grad()
        x = graphc.concat([head, tail.flatten()])
        loss = (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()
        loss.backward()
        return loss

    return trainer, closure, [head, tail]


@pytest.mark.parametrize("options", [{"line_search_fn": "strong_wolfe"}, {"learning_rate": 0.5}])
def test_it_finds_the_minimum_over_all_groups(options):
    trainer, closure, weights = rosenbrock(max_iter=300, history_size=5, **options)
    assert float(trainer.step(closure)) == pytest.approx(rosen([-1.2, 1, 0.5]))
    np.testing.assert_allclose(np.concatenate(weights, axis=None), 1, atol=1e-3)
    assert len(trainer.state_dict()["state"]["old_sk"]) == 5


def test_it_resumes_from_a_file(tmp_path):
    first, second = (rosenbrock(max_iter=3, line_search_fn="strong_wolfe") for _ in range(2))
    first[0].step(first[1])
    graphc.save(first[0].state_dict(), tmp_path / "state.pdopt")
    second[0].set_state_dict(graphc.load(tmp_path / "state.pdopt"))
    for source, target in zip(first[2], second[2], strict=True):
        target.set_value(source)
    for trainer, closure, _ in (first, second):
        trainer.step(closure)
    assert first[2][1].tolist() == second[2][1].tolist()


def test_what_it_cannot_do_is_not_ignored():
    with pytest.warns(UserWarning, match="weight_decay"):
        trainer, closure, _ = rosenbrock(weight_decay=0.1)
    with pytest.raises(NotImplementedError, match="closure"):
        trainer.minimize(closure())


def test_a_search_that_finds_no_move_ends_the_step_even_without_a_tolerance():
    weight = graphc.to_tensor([1.0], stop_gradient=False)
    trainer = optimizer.LBFGS(1, 500, None, 0, 0, line_search_fn="strong_wolfe", parameters=[weight])

    def closure():
        trainer.clear_grad()
        loss = weight.sum()
        (-loss).backward()  # Downhill by the gradient is uphill, as when only rounding is left.
        return loss

    trainer.step(closure)
    assert weight.tolist() == [1]
    assert trainer.state["n_iter"] == 1
