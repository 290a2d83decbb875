import numpy as np
import pytest
from harness import assert_close

import graphc
from graphc import fluid
from graphc.fluid import layers


def test_a_program_of_paddle_1_trains_saves_and_serves(tmp_path):
    image, label = layers.data("image", [1, 4, 4]), layers.data("label", [1], dtype="int64")
    decayed = fluid.ParamAttr(initializer=fluid.initializer.MSRA(), regularizer=fluid.regularizer.L2Decay(1e-4))
    hidden = layers.pool2d(layers.conv2d(image, 4, 3, padding=1, act="relu", param_attr=decayed), 2, "avg", 2)
    scores = layers.fc(layers.dropout(hidden, 0.1), 2, act="softmax")
    loss, accuracy = layers.mean(layers.cross_entropy(scores, label)), layers.accuracy(scores, label)
    fluid.optimizer.Adam(0.05, grad_clip=fluid.clip.GradientClipByGlobalNorm(5.0)).minimize(loss)
    executor = fluid.Executor(fluid.CPUPlace())
    executor.run(fluid.default_startup_program())
    samples = [(np.full(16, n % 2 - 0.5), n % 2) for n in range(8)]
    feed = fluid.DataFeeder([image, "label"], fluid.CPUPlace()).feed(samples)
    history = [executor.run(feed=feed, fetch_list=[loss, accuracy]) for _ in range(40)]
    assert history[-1][0][0] < history[0][0][0] / 4 and history[-1][1].tolist() == [1]

    fluid.io.save_persistables(executor, tmp_path)
    fluid.io.save_inference_model(tmp_path, ["image"], [scores], executor)
    trained = fluid.default_main_program().state_dict("param")
    executor.run(fluid.default_startup_program())
    fluid.io.load_params(executor, tmp_path)
    for name, x in fluid.default_main_program().state_dict("param").items():
        np.testing.assert_array_equal(x.numpy(), trained[name].numpy())
    program, (name,), fetches = fluid.io.load_inference_model(tmp_path, executor)
    assert executor.run(program, {name: feed["image"]}, fetches)[0].argmax(1).tolist() == [0, 1] * 4


def test_variables_that_are_saved_apart_stay_apart(tmp_path, static_mode):
    a, b, c = (layers.create_global_var([1], n, "float32", True) for n in (1, 2, 3))
    fluid.Executor().run(fluid.default_startup_program())
    for variable in (a, b):
        graphc.static.save_vars(None, tmp_path, vars=[variable])
    a.set_value([5.0])
    with pytest.raises(ValueError, match=c.name):
        fluid.io.load_vars(None, tmp_path, vars=[a, b, c])
    assert a.numpy() == 5
    fluid.io.load_vars(None, tmp_path, vars=[a, b])
    assert a.numpy() == 1


def test_ops_have_their_old_meanings():
    array = np.arange(24, dtype="float32").reshape(2, 3, 4)
    x, row = fluid.dygraph.to_variable(array), fluid.dygraph.to_variable(array[0, :, 0])
    ids = fluid.dygraph.to_variable(np.array([[1], [0]]))
    for got, want in [
        (layers.elementwise_sub(x, row, axis=1, act="relu"), np.maximum(array - array[0, :, :1], 0)),
        (layers.elementwise_sub(row, x, axis=1), array[0, :, :1] - array),
        (layers.reduce_sum(x), [array.sum()]),
        (layers.reduce_max(x, dim=[0, 2], keep_dim=True), array.max((0, 2), keepdims=True)),
        (layers.argmax(x), array.argmax(0)),
        (layers.matmul(row, row, alpha=0.5), [40]),
        (layers.dropout(row, 0.25, is_test=True), [0, 3, 6]),
        (layers.one_hot(ids, 2), [[0, 1], [1, 0]]),
        (layers.expand(ids, [1, 2]), [[1, 1], [0, 0]]),
        (layers.split(x, 2)[1], array[..., 2:]),
        (layers.pool2d(layers.unsqueeze(x, [0]), global_pooling=True), [[[[11]], [[23]]]]),
    ]:
        np.testing.assert_array_equal(got.numpy(), np.array(want, got.numpy().dtype), strict=True)
    assert layers.embedding(ids, [2, 5]).shape == [2, 5] and layers.shape(x).dtype is graphc.int32


def test_schedules_share_one_counter(static_mode):
    rates = [
        layers.exponential_decay(1.0, 2, 0.5, staircase=True),
        layers.linear_lr_warmup(layers.piecewise_decay([3], [1.0, 0.1]), 2, 0.0, 1.0),
        layers.polynomial_decay(1.0, 2, 0.0, cycle=True),
        layers.cosine_decay(1.0, 1, 2),
        layers.noam_decay(4, 4),
    ]
    executor = fluid.Executor()
    executor.run(fluid.default_startup_program())
    got = np.array([executor.run(fetch_list=rates) for _ in range(4)])[..., 0].T
    want = [[1, 1, 0.5, 0.5], [0, 0.5, 1, 0.1], [1, 0.5, 0, 0.25], [1, 0.5, 0, 0.5], np.arange(1, 5) / 16]
    np.testing.assert_allclose(got, want, atol=1e-6)


def test_the_losses_and_the_metric_of_click_models():
    logits, labels = np.float32([[2], [-1], [0.5], [3]]), np.float32([[1], [0], [-100], [0]])
    x, label = fluid.data("x", [-1, 1]), fluid.data("label", [-1, 1])
    x.stop_gradient = False
    losses = [layers.sigmoid_cross_entropy_with_logits(x, label, normalize=flag) for flag in (False, True)]
    area, recent, _ = layers.auc(layers.sigmoid(x), layers.cast(label > 0, "int64"), num_thresholds=200)
    fetches = [*losses, fluid.gradients(losses[0], x)[0], layers.logsigmoid(x), area, recent]
    fetches.append(layers.range(1, layers.shape(x)[0], 2, "float32"))
    executor = fluid.Executor()
    executor.run(fluid.default_startup_program())
    results = executor.run(feed={"x": logits, "label": labels}, fetch_list=fetches)
    counted, probability = labels >= 0, 1 / (1 + np.exp(-logits))
    loss = counted * (np.log1p(np.exp(logits)) - logits * labels)
    wanted = [loss, loss / 3, counted * (probability - labels), np.log(probability), [2 / 3], [2 / 3], [1, 3]]
    for got, want in zip(results, wanted, strict=True):
        assert_close(got, want)


def test_more_ops_have_their_old_meanings():
    array = np.array([[3, -4], [0, 0], [-1, 2]], "float32")
    x, ids = graphc.to_tensor(array), graphc.to_tensor([2, 2])
    for got, want in [
        (layers.l2_normalize(x[:2], 1), [[0.6, -0.8], [0, 0]]),
        (layers.leaky_relu(x[0]), [3, -0.08]),
        (layers.huber_loss(x[2], x[1], 1.5), [0.5, 1.875]),
        (layers.rank_loss(x[1] + 1, x[2], x[1]), np.logaddexp(0, -array[2])),
        (layers.label_smooth(graphc.to_tensor([[0, 1]]), epsilon=0.2), [[0.1, 0.9]]),
        (layers.fill_constant_batch_size_like(x, [1, -1], "int32", 7, output_dim_idx=1), [[7, 7, 7]]),
        (layers.flatten(x, 0), array.reshape(1, 6)),
        (layers.sum([x, x]), layers.sums([x, x])),
        (layers.pow(x, factor=2), array**2),
        (layers.where(x > 0), [[0, 0], [2, 1]]),
        (layers.argsort(x, 0, descending=True)[0], [[3, 2], [0, 0], [-1, -4]]),
        (layers.topk(x, 1)[1], [[0], [0], [1]]),
        (layers.scatter(x, ids, x[:2], overwrite=False)[2], [3, -4]),
        (layers.reduce_any(layers.less_than(x, x)), [False]),
    ]:
        np.testing.assert_allclose(got.numpy(), want, 1e-6)
    noise = layers.gaussian_random([4000], 5, 2).numpy()
    assert abs(noise.mean() - 5) < 0.2 and abs(noise.std() - 2) < 0.2


def test_only_a_program_of_paddle_1_asks_for_truth_and_mixes_dtypes(static_mode):
    x, ids = graphc.static.data("x", [-1, 2]), graphc.static.data("ids", [-1, 2], "int64")
    for old_habit in (lambda: bool(x), lambda: x - ids):
        with pytest.raises(TypeError):
            old_habit()
    layers.data("y", [1])
    assert x and (x - ids).dtype is graphc.float32
    for still_wrong in (lambda: bool(x > 0), lambda: bool(x.sum()), lambda: ids - x):
        with pytest.raises(TypeError):
            still_wrong()


def test_convolutions_with_their_pooling():
    image = fluid.nets.simple_img_conv_pool(layers.data("image", [1, 12, 12]), 4, 3, 2, 2, conv_padding=1, act="relu")
    grouped = fluid.nets.img_conv_group(image, [5, 6], 2, [1, 0], conv_with_batchnorm=[True, False], pool_stride=2)
    assert (image.shape, grouped.shape) == ([-1, 4, 6, 6], [-1, 6, 2, 2])
    assert sum("batch_norm" in x.name for x in fluid.default_main_program().all_parameters()) >= 2
    with pytest.raises(ValueError, match="1 items for 2"):
        fluid.nets.img_conv_group(image, [5, 6], 2, [1])


def test_a_seed_of_its_own_gives_an_op_the_same_numbers_each_time():
    x = layers.data("x", [64])
    weights = [
        layers.create_parameter([64], "float32", default_initializer=fluid.initializer.Normal(seed=k))
        for k in (5, 5, 6)
    ]
    fetches = [layers.dropout(x, 0.5, seed=3), layers.gaussian_random([64], seed=3), layers.dropout(x, 0.5), *weights]
    executor = fluid.Executor(fluid.CPUPlace())
    executor.run(fluid.default_startup_program())
    first, second = (executor.run(feed={"x": np.ones((1, 64), "float32")}, fetch_list=fetches) for _ in range(2))
    assert [(a == b).all() for a, b in zip(first[:3], second, strict=False)] == [True, True, False]
    assert (first[3] == first[4]).all() and (first[3] != first[5]).all() and first[1].std() > 0.5
    with pytest.raises(NotImplementedError, match="lod_level"):
        layers.data("words", [1], lod_level=1)
