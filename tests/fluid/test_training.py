"""The training loops of Paddle 1: readers inside the Program, schedules in a Switch, and updates written by hand."""

import numpy as np
import pytest
from fuzz.eager import eager_policy
from graphc.fluid.incubate.fleet.base import role_maker
from graphc.fluid.incubate.fleet.collective import DistributedStrategy, fleet

import graphc
from graphc import fluid
from graphc.fluid import layers


def weight(name, *numbers):
    start = fluid.initializer.NumpyArrayInitializer(np.array(numbers, "float32"))
    return layers.create_parameter([len(numbers)], "float32", name, default_initializer=start)


def started():
    executor = fluid.Executor()
    executor.run(fluid.default_startup_program())
    return executor


def epoch(run):
    results = []
    with pytest.raises(fluid.core.EOFException):
        while True:
            results.append(run()[0].tolist())
    return results


def test_each_run_takes_a_batch_of_any_length_until_the_reader_ends():
    reader = layers.py_reader(8, [[-1, 16, 1], [-1, 1]], ["int64", "float32"], [0, 0])
    ids, scale = layers.read_file(reader)
    first = layers.slice(layers.cast(ids, "float32"), [1], [0], [1])
    total = layers.reduce_sum(layers.fc(first, 1, param_attr=fluid.initializer.Constant(1)) * scale) + ids.sum()
    constant, clone = layers.ones([1], "int64"), fluid.default_main_program().clone(for_test=True)
    batches = [(np.full((1, n, 1), n), np.float32([[10]])) for n in (1, 3)]
    reader.decorate_tensor_provider(lambda: batches)
    executor, parallel = started(), fluid.ParallelExecutor(False)
    with pytest.raises(ValueError, match=ids.name):
        executor.run(fetch_list=[total])
    for run, want in [
        (lambda: executor.run(fetch_list=[total]), [[11], [39]]),
        (lambda: executor.run(clone, fetch_list=[total]), [[11], [39]]),
        (lambda: parallel.run([total.name]), [[11], [39]]),
        (lambda: executor.run(clone.with_data_parallel(), fetch_list=[constant]), [[1], [1]]),
    ]:
        reader.start()
        assert executor.run(feed=dict(zip((ids.name, scale.name), batches[0], strict=True)), fetch_list=total) == [11]
        assert epoch(run) == want
        reader.reset()


def test_an_iterable_loader_gives_feeds_and_in_eager_mode_tensors():
    def samples():
        return ((graphc.full([4], n).numpy(), n) for n in range(5))

    eager = fluid.io.DataLoader.from_generator(capacity=2).set_sample_generator(samples, 2, drop_last=False)
    assert [labels.tolist() for _, labels in eager()] == [[0, 1], [2, 3], [4]]
    x, label = layers.data("x", [2, 2]), layers.data("label", [1], dtype="int64")
    loader, total = fluid.io.PyReader([x, label], 2), layers.reduce_sum(x) + layers.reduce_sum(label)
    with pytest.raises(ValueError, match="no generator"):
        list(loader)
    loader.decorate_sample_generator(samples, 2, places=fluid.cpu_places())
    assert [started().run(feed=feed, fetch_list=[total])[0].item() for feed in loader()] == [5, 25]
    with pytest.raises(ValueError, match="1 fields"):
        list(loader.set_batch_generator(lambda: [[0]]))


def test_several_places_are_refused_since_each_would_take_a_batch(monkeypatch, static_mode):
    with pytest.raises(NotImplementedError, match="not on 2"):
        fluid.Program().with_data_parallel(places=fluid.cpu_places(2))
    monkeypatch.setenv("CPU_NUM", "4")
    with pytest.raises(NotImplementedError, match="CPU_NUM=1"):
        fluid.ParallelExecutor(False)


def test_a_switch_takes_its_first_case_that_holds_and_a_counter_in_it_counts_every_run(static_mode):
    x, result = layers.data("x", [1], False), layers.create_global_var([1], 0, "float32", True)
    with layers.control_flow.Switch() as switch:
        with switch.case(x < 1):
            layers.tensor.assign(x - 10, result)
        with switch.case(x < 2):
            layers.assign(input=layers.autoincreased_step_counter(begin=100, step=5).astype("float32"), output=result)
        with switch.default():
            layers.assign(result + 0.5, result)
    executor = started()
    got = [executor.run(feed={"x": np.float32([n])}, fetch_list=[result])[0].item() for n in (0, 3, 1, 1, 3)]
    assert got == [-10, -9.5, 110, 115, 115.5]
    with pytest.raises(ValueError, match="needs a case"):
        layers.Switch().default()


def test_clipping_and_a_decay_by_hand_act_in_training_alone(static_mode):
    a, b, free = weight("a", 3), weight("b", 4), weight("free", 12)
    loss, program = layers.sums([w * w / 2 for w in (a, b, free)]), fluid.default_main_program()
    fluid.clip.set_gradient_clip(fluid.clip.GradientClipByGlobalNorm(1.0), ["a", b])
    before = a * 1.0
    optimizer = fluid.optimizer.SGD(9.0)
    optimizer._learning_rate_map[program] = layers.create_global_var([1], 0.5, "float32", True)
    _, pairs = optimizer.minimize(loss, parameter_list=["a", "b", "free"])
    with a.block.program._optimized_guard(pairs[0]), fluid.framework.name_scope("decay"):
        layers.assign(a - before * 0.1, a)
    executor = started()
    for each in (program, program.clone(for_test=True)):
        executor.run(each, fetch_list=[loss])
        np.testing.assert_allclose([w.numpy().item() for w in (a, b, free)], [2.4, 3.6, 6], 1e-6)


def test_an_optimizer_without_parameters_trains_a_program_and_refuses_an_eager_loss():
    optimizer = fluid.optimizer.SGD(0.25)
    with pytest.raises(ValueError, match="parameter_list"):
        optimizer.minimize(weight("eager", 1).sum())
    with fluid.program_guard(main := fluid.Program(), startup := fluid.Program()):
        strategy, w = DistributedStrategy(), weight("w", 1, 1)
        strategy.enable_inplace, strategy.exec_strategy.num_threads = False, 2
        fleet.init(role_maker.PaddleCloudRoleMaker(is_collective=True))
        fleet.distributed_optimizer(optimizer, strategy).minimize(layers.reduce_sum(w * layers.data("x", [2])))
    assert (fleet.main_program, fleet.startup_program) == (main, startup)
    fluid.Executor().run(startup)
    fluid.Executor().run(main, {"x": np.float32([[2, 4]])})
    assert w.numpy().tolist() == [0.5, 0]
    variables, everything, _ = fluid.contrib.memory_usage(main, 1 << 20)
    assert variables < 0.01 and everything >= 16
    assert list(fluid.contrib.reader.distributed_batch_reader(lambda: "ab")()) == ["a", "b"]
    strategy.use_local_sgd = True
    with pytest.raises(NotImplementedError, match="localsgd"):
        fleet.distributed_optimizer(optimizer, strategy)


def test_a_test_clone_leaves_a_schedule_alone_and_counts_its_samples(static_mode):
    program, total = fluid.default_main_program(), layers.create_tensor("int64")
    layers.accuracy(layers.data("scores", [2]), layers.data("label", [1], dtype="int64"), total=total)
    with program._lr_schedule_guard():
        rate, step = layers.create_global_var([1], 0, "float32", True), layers.autoincreased_step_counter()
        with layers.Switch() as switch, switch.case(step > 0):
            layers.increment(rate, 2, in_place=True)
    following = layers.increment(rate, in_place=False)
    executor, feed = started(), {"scores": np.ones((3, 2), "float32"), "label": np.ones((3, 1), "int64")}
    for each, want in ((program, 2), (program.clone(for_test=True), 2), (program, 4)):
        got = executor.run(each, feed, [total, rate, following])
        assert [x.item() for x in got] == [3, want, want + 1] and rate.numpy() == want


def test_an_eager_step_obeys_a_clip_that_is_set_later():
    w = weight("w", 0)
    optimizer = fluid.optimizer.SGD(1.0, parameter_list=[w])
    with eager_policy("native"):
        for limit in (None, None, 1):
            if limit:
                fluid.clip.set_gradient_clip(fluid.clip.GradientClipByValue(limit), [w])
            (loss := (w * 5).sum()).backward()
            optimizer.minimize(loss)
            optimizer.clear_gradients()
    assert w.item() == -11
