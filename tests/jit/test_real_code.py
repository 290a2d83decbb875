"""Python that model suites have in their `forward`."""

import contextlib
import copy

import pytest
from graphc.common_ops_import import LayerHelper, check_variable_and_dtype

import graphc
from graphc import jit, static


def test_locals_has_what_it_has_eagerly():
    offset = 3

    def function(x, scale=2):
        if scale > 1:
            doubled = x * scale
        else:
            never = x
        helper = LayerHelper("op", **locals())
        check_variable_and_dtype(x, "x", ["float32"], "op")
        late = helper.kwargs["doubled"] + offset
        return late if scale > 1 else never, sorted(helper.kwargs)

    x = graphc.ones([2])
    got, names = jit.to_static(function, full_graph=True)(x)
    assert got.tolist() == [5, 5] and names == function(x)[1] == ["doubled", "offset", "scale", "x"]


class Keys:
    class Cursor:
        def __init__(self, items):
            self.items, self.position = items, 0

        def __next__(self):
            if self.position == len(self.items):
                raise StopIteration
            self.position += 1
            return self.items[self.position - 1]

    def __init__(self, *items):
        self.items = list(items)

    def __iter__(self):
        return Keys.Cursor(self.items)


def test_an_iterator_written_in_python_is_followed_and_guarded():
    keys, data = Keys("a"), {"a": graphc.ones([1]), "b": graphc.zeros([1])}
    function = jit.to_static(lambda data: graphc.concat([data[key] for key in keys]), full_graph=True)
    assert function(data).tolist() == [1]
    keys.items.append("b")
    assert function(data).tolist() == [1, 0]


def test_a_name_that_is_loaded_on_first_use_compiles(monkeypatch, recwarn):
    monkeypatch.delattr(graphc, "reader", raising=False)
    monkeypatch.setattr(graphc, "__getattr__", lambda name: vars(graphc).setdefault(name, 2))

    @jit.to_static
    def function(x):
        with static.amp.fp16_guard():
            return x * graphc.reader

    try:
        assert function(graphc.ones([1])).tolist() == [2] and not recwarn
    finally:
        del graphc.reader


def test_an_export_script_prunes_the_program_of_a_function_that_was_never_called():
    specs = {name: static.InputSpec([None, 2], name=name) for name in ("image", "unused")}
    function = jit.to_static(lambda inputs: inputs["image"] * 2, input_spec=[specs])
    pruned = function.main_program.clone()._prune(targets=function.outputs).global_block()
    assert [name for name in specs if pruned.has_var(name)] == ["image"]
    assert [x.name for x in function.concrete_program.inputs] == list(specs)


def positives_of_each_row(x):
    found = []
    for i in range(x.shape[0]):
        found.append(x[i][x[i] > 0].unsqueeze(1))
    doubled = [part * 2 for part in found]
    return graphc.concat(doubled), found[-1], graphc.concat([graphc.shape(part)[0:1] for part in found])


def test_a_loop_may_append_tensors_of_any_length(tmp_path):
    jit.save(positives_of_each_row, tmp_path / "m", [static.InputSpec([None, 3])])
    loaded = jit.load(tmp_path / "m")
    for rows in ([[1, -2, 3], [-1, -1, -1], [4, 5, 6], [0, 7, 0]], [[-1, 2, 3]]):
        x = graphc.to_tensor(rows, "float32")
        assert [y.tolist() for y in loaded(x)] == [y.tolist() for y in positives_of_each_row(x)]


def test_such_tensors_stack_only_if_their_lengths_are_equal(tmp_path):
    def stacked(x):
        return graphc.stack([row[row > 0] for row in x])

    jit.save(stacked, tmp_path / "m", [static.InputSpec([None, 3])])
    loaded = jit.load(tmp_path / "m")
    assert loaded(graphc.to_tensor([[1.0, 0, 2], [0, 3, 4]])).tolist() == [[1, 2], [3, 4]]
    with pytest.raises(ValueError, match="differ in length"):
        loaded(graphc.to_tensor([[1.0, 0, 0], [2, 3, 4]]))


def test_a_compiled_function_returns_such_a_list():
    function = jit.to_static(lambda x: [row[row > 0] for row in x], input_spec=[static.InputSpec([None, 2])])
    assert [y.tolist() for y in function(graphc.to_tensor([[1.0, 0], [2, 3]]))] == [[1], [2, 3]]
    x = graphc.to_tensor([[1.0, 0], [2, 3]], stop_gradient=False)
    function(x)[1].sum().backward()
    assert x.grad.tolist() == [[0, 0], [1, 1]]


def test_a_dict_of_tensors_is_copied_and_mapped():
    def function(batch):
        twin = copy.copy(batch)
        twin["x"] = twin["x"] + 1
        return graphc.utils.map_structure(lambda a, b: a * b, batch, twin)

    batch = {"x": graphc.full([1], 2.0), "more": [graphc.full([1], 3.0)]}
    got = jit.to_static(function, full_graph=True)(batch)
    assert (got["x"].item(), got["more"][0].item(), batch["x"].item()) == (6, 9, 2)


@pytest.mark.parametrize(
    "test",
    [
        lambda a, b: a.shape == b.shape,
        lambda a, b: a.shape != b.shape,
        lambda a, b: a.shape == (2,),
        lambda a, b: list(a.shape) == tuple(b.shape),
        lambda a, b: [*a.shape, 1] != list(b.shape),
        lambda a, b: (a.shape[0], 1) == (b.shape[0], 2),
        lambda a, b: a.shape[0] in (1, 3),
        lambda a, b: 2 not in b.shape,
    ],
)
@pytest.mark.thorough
def test_shapes_that_only_the_run_knows_are_compared_by_it(test, tmp_path):
    def function(x):
        return x * 2 if test(x[x > 0], x[x < 0]) else x

    jit.save(function, tmp_path / "m", [static.InputSpec([None])])
    for compiled in (jit.load(tmp_path / "m"), jit.to_static(function, full_graph=True)):
        for values in ([1, -1], [1, 2, -1], [1, 2, -1, -2], [1, 2, 3]):
            x = graphc.to_tensor(values, "float32")
            assert compiled(x).tolist() == function(x).tolist()


def test_an_export_leaves_out_the_entries_that_were_pruned_but_are_read(tmp_path):
    specs = {name: static.InputSpec([None, 2], name=name) for name in ("unused", "image", "scale")}
    function = jit.to_static(lambda inputs: (inputs["unused"] + 1, inputs["image"] * inputs["scale"])[1], [specs])
    for kept, feeds in (["scale", "image"], ["scale", "image"]), (["image"], ["image", "scale"]):
        with pytest.warns(UserWarning, match="also need 'scale'") if kept != feeds else contextlib.nullcontext():
            jit.save(function, tmp_path / "m", [{name: specs[name] for name in kept}])
        program, names, fetches = static.load_inference_model(tmp_path / "m", None)
        feed = {"image": [[1.0, 2.0]], "scale": [[3.0, 4.0]]}
        assert names == feeds and static.Executor().run(program, feed, fetches)[0].tolist() == [[3, 8]]


@pytest.mark.parametrize("extra", [0, 1])
def test_a_tensor_splits_by_the_lengths_of_such_a_list(extra, tmp_path):
    def function(x):
        found = [row[row > 0] for row in x]
        parts = (graphc.concat(found) * 2).split([part.shape[0] + extra for part in found])
        return graphc.stack([part.sum() + k for k, part in enumerate(parts)]), parts[-1]

    jit.save(function, tmp_path / "m", [static.InputSpec([None, 3])])
    loaded = jit.load(tmp_path / "m")
    for rows in ([[1, -2, 3], [-1, -1, -1], [4, 5, 6]], [[-1, 2, 3]]):
        x = graphc.to_tensor(rows, "float32")
        if extra:
            with pytest.raises(ValueError, match="do not divide up"):
                loaded(x)
        else:
            assert [y.tolist() for y in loaded(x)] == [y.tolist() for y in function(x)]
