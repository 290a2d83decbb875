import os

import numpy as np
import pytest
from graph.samples import FEED, built

import graphc
from graphc import nn, static
from graphc.tracing import core


def classifier():
    x, label = static.data("x", [-1, 4]), static.data("label", [-1, 1], "int64")
    hidden = nn.functional.dropout(nn.BatchNorm1D(6)(nn.Linear(4, 6)(x)), 0.5)
    logits = graphc.matmul(hidden, core.constant(np.linspace(0, 1, 120, dtype="float32").reshape(6, 20)))
    loss = nn.functional.cross_entropy(logits, label)
    graphc.optimizer.SGD(0.1).minimize(loss)
    return x, hidden, logits, loss


@pytest.fixture
def trained():
    main, startup, values = built(classifier)
    executor = static.Executor()
    executor.run(startup)
    executor.run(main, FEED)
    return main, executor, values


def test_export_is_pruned_and_in_test_mode(trained, tmp_path):
    main, executor, (x, _, logits, _) = trained
    before = main.to_text()
    static.save_inference_model(tmp_path / "a" / "m", x, logits, executor)
    assert main.to_text() == before
    assert sorted(os.listdir(tmp_path / "a")) == ["m.pdiparams", "m.pdmodel"]
    assert 'constant(digest="' in (tmp_path / "a" / "m.pdmodel").read_text()
    (expected,) = executor.run(main.clone(for_test=True), FEED, [logits])
    with static.scope_guard(static.Scope()):
        program, feeds, fetches = static.load_inference_model(tmp_path / "a" / "m", executor)
        assert (feeds, program.updates, fetches[0].shape) == (["x"], {}, [-1, 20])
        np.testing.assert_allclose(executor.run(program, {"x": FEED["x"][:2]}, fetches)[0], expected[:2], rtol=1e-5)
    assert "linear_0.w_0" in graphc.load(tmp_path / "a" / "m")


def test_a_needed_feed_is_added_with_a_warning(trained, tmp_path):
    _, executor, (x, _, _, loss) = trained
    with pytest.warns(UserWarning, match="'label'"):
        static.save_inference_model(tmp_path / "m", [x], [loss], executor)
    assert static.load_inference_model(tmp_path / "m", executor)[1] == ["x", "label"]


def test_a_computed_value_can_be_the_feed(trained, tmp_path):
    _, executor, (_, hidden, logits, _) = trained
    static.save_inference_model(tmp_path / "m", [hidden], [logits], executor)
    program, feeds, fetches = static.load_inference_model(tmp_path / "m", executor)
    assert (feeds, program.variables) == ([hidden.name], {})
    (first_row,) = executor.run(program, {feeds[0]: np.eye(1, 6, dtype="float32")}, fetches)
    np.testing.assert_allclose(first_row[0], np.arange(20) / 119, rtol=1e-6)


def test_random_numbers_go_on_changing(tmp_path):
    _, _, noise = built(lambda: graphc.rand([4]))
    executor = static.Executor()
    static.save_inference_model(tmp_path / "m", [], [noise], executor)
    program, _, fetches = static.load_inference_model(tmp_path / "m", executor)
    assert not np.array_equal(executor.run(program, {}, fetches), executor.run(program, {}, fetches))


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda text: text.replace(b"graphc 2", b"graphc 7"), "newer format, version 7"),
        (lambda text: text[: text.index(b"  return")], "truncated"),
        (lambda text: b"GIF89a", "starts with b'GIF89a'"),
        (lambda text: b"\x89PNG", "not a graph.*PNG"),
    ],
)
def test_a_bad_graph_is_named_and_changes_nothing(trained, tmp_path, edit, cause):
    _, executor, (x, _, logits, _) = trained
    static.save_inference_model(tmp_path / "m", x, logits, executor)
    graph = tmp_path / "m.pdmodel"
    graph.write_bytes(graph.read_bytes().replace(b"\n", b"\r\n"))
    static.load_inference_model(tmp_path / "m", executor)
    graph.write_bytes(edit(graph.read_bytes()))
    with static.scope_guard(static.Scope()):
        with pytest.raises(ValueError, match=f"m.pdmodel.*{cause}"):
            static.load_inference_model(tmp_path / "m", executor)
        assert not static.global_scope().local_var_names()
