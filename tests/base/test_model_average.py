import numpy as np
import pytest

import graphc
from graphc import nn, static

# After each step of a weight that counts 1, 2, 3 and so on. Windows end at 2, 4, 7 and 10.
MEANS = [1, 1.5, 2, 3.5, 4, 4.5, 6, 6.5, 7, 9]


def counting():
    weight = graphc.create_parameter([2], "float32", default_initializer=nn.initializer.Constant(0))
    return weight, graphc.optimizer.SGD(1.0, parameters=[weight])


def averaging(weight):
    return graphc.incubate.ModelAverage(0.4, [weight], min_average_window=2, max_average_window=3)


def check(average, weight, step, *executor):
    with average.apply(*executor):
        np.testing.assert_allclose(weight.numpy(), [MEANS[step - 1]] * 2)
    assert weight.numpy().tolist() == [step] * 2


def test_eager_windows_survive_a_state_dict():
    weight, optimizer = counting()
    average = averaging(weight)
    with average.apply():
        assert weight.tolist() == [0, 0]
    for step in range(1, 11):
        (-weight.sum()).backward()
        optimizer.step()
        average.step()
        optimizer.clear_grad()
        check(average, weight, step)
        state, average = average.state_dict(), averaging(weight)
        average.set_state_dict(state)
        check(average, weight, step)


@pytest.mark.usefixtures("static_mode")
def test_a_program_adds_each_run_but_none_of_its_test_clone():
    weight, optimizer = counting()
    optimizer.minimize(loss := -weight.sum())
    average, executor = averaging(weight), static.Executor()
    clone = static.default_main_program().clone(for_test=True)
    executor.run(static.default_startup_program())
    for step in range(1, 11):
        executor.run()
        executor.run(clone, fetch_list=[loss])
        check(average, weight, step, executor)
    for _ in range(2):
        with average.apply(executor, need_restore=False):
            pass
    assert executor.run(clone, fetch_list=[loss])[0] == -18
    average.restore(executor)
    assert executor.run(clone, fetch_list=[loss])[0] == -20
