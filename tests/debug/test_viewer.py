import html
import itertools
import json
import os
import random
import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

import graphc
from graphc import static
from graphc.debug.layout import lay_out

pytestmark = pytest.mark.usefixtures("static_mode")

ODD_NAME = "</script><b>&amp;\"'{{js}}\x01"
BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
FLAGS = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
FLAGS += " --disable-component-update --disable-sync --dump-dom"


@pytest.fixture
def browse(tmp_path):
    """Opens a page, runs the body of a JavaScript function in it, and gives what that returns."""
    if BROWSER is None:
        pytest.skip("no Chromium on the PATH")

    def run(page, body):
        script = f"""<script>
            const text = (selector) => document.querySelector(selector).textContent;
            const all = (selector) => [...document.querySelectorAll(selector)];
            const click = (node) => (node.dispatchEvent(new MouseEvent("click", {{bubbles: true}})), route());
            const open = (label) => click(all("a").find((a) => a.firstChild.textContent === label));
            let answer;
            try {{ answer = (() => {{ {body} }})(); }} catch (error) {{ answer = error.stack; }}
            document.body.replaceChildren(element("output", {{}}, [JSON.stringify(answer)]));
        </script>"""
        (tmp_path / "page.html").write_text(page.replace("</body>", script + "</body>"), "utf-8")
        command = [BROWSER, *FLAGS.split(), f"--user-data-dir={tmp_path / 'profile'}"]
        command += ["--no-sandbox"] * (os.geteuid() == 0) + [(tmp_path / "page.html").as_uri()]
        dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
        return json.loads(html.unescape(re.search("<output>(.*)</output>", dom)[1]))

    return run


def test_the_page_leads_from_a_kernel_to_its_code(browse):
    y = graphc.nn.functional.softmax(static.data(ODD_NAME, [-1, 8]) * 2)
    compiled = static.Executor().compile(fetch_list=[y])
    page = compiled.to_html()
    assert not re.search(r"\b(src|href)=\"[^#]|url\(|@import", page)
    seen = browse(
        page,
        """
        const seen = {graph: text("#graph"), markup: all("b").length};
        click(all("#graph g").find((box) => box.textContent.startsWith("k0")));
        seen.origins = text(".origins");
        for (const tab of ["Loop IR", "LLVM", "Assembly"]) open(tab), (seen[tab] = text("#details .code"));
        open("Stages"), open("decompose");
        seen.changes = [".removed", ".added"].map((kind) => all(kind).map((line) => line.textContent).join());
        open("Memory");
        return {...seen, memory: text("#memory-text")};
        """,
    )
    assert "</script><b>&amp;" in seen["graph"] and seen["markup"] == 0
    assert "softmaxf32[n0,8]" in seen["graph"]
    assert "y = graphc.nn.functional.softmax(" in seen["origins"]
    function = compiled.kernels[0].function
    assert seen["Loop IR"].startswith(f"function {function}(")
    assert seen["LLVM"].startswith("define ") and f"@{function}(" in seen["LLVM"]
    assert seen["Assembly"].startswith(f"{function}:") and "ret" in seen["Assembly"]
    removed, added = seen["changes"]
    assert "softmax" in removed and "exp(" in added and "data(" not in removed
    assert seen["memory"].startswith("arena")


def test_a_diff_holds_both_texts_however_much_they_differ(browse):
    page = static.Executor().compile(fetch_list=[static.data("x", [2]).exp()]).to_html()
    choose = random.Random(0).choices
    pairs = [[choose("abcdefgh", k=k) for k in sizes] for sizes in [(1, 1), (1, 900), (900, 1), (9, 9), (2000, 1500)]]
    diffs = browse(page, f"return {json.dumps(pairs)}.map(([a, b]) => diff(a.join('\\n'), b.join('\\n')));")
    for (before, after), lines in zip(pairs, diffs, strict=True):
        assert [line["text"][2:] for line in lines if line.get("kind") != "added"] == before
        assert [line["text"][2:] for line in lines if line.get("kind") != "removed"] == after


def test_an_op_can_be_found_among_5000(browse):
    x, w = static.data("x", [16, 16]), static.data("w", [16, 16])
    for number in range(5000):
        x = graphc.erf(x) if number == 4801 else x * w if number % 25 else x @ w
    seen = browse(
        static.Executor().compile(fetch_list=[x]).to_html(),
        """
        open("Program");
        byId("search").value = "erf f32";
        byId("search").dispatchEvent(new KeyboardEvent("keydown", {key: "Enter"}));
        route();
        const seen = [all("#graph g").length, text("#details h2"), canvas.scrollTop > 0];
        open("Stages"), open("loop_ir");
        return [...seen, all("#stage-text > div > div").length <= 1000];
        """,
    )
    assert seen == [5002, "erff32[16,16]", True, True]


def test_a_program_is_a_picture_in_a_notebook():
    x = static.data(ODD_NAME, [3])
    static.nn.cond(x.sum() > 0, x.exp, x.sin)
    picture = ElementTree.fromstring(static.default_main_program()._repr_svg_())
    texts = [node.text for node in picture.findall(".//{*}text")]
    assert {"cond", "exp", "sin", "f32[3]"} <= set(texts) and "</script><b>&amp;" in texts[0]
    assert ElementTree.fromstring(static.Program()._repr_svg_()).findall("{*}g") == []


def test_boxes_do_not_overlap_and_edges_run_downwards():
    rng = random.Random(0)
    sizes = [(rng.randint(40, 300), rng.randint(20, 200)) for _ in range(200)]
    edges = [(rng.randrange(target), target) for target in range(1, 200) for _ in range(rng.randrange(3))]
    layout = lay_out(sizes, edges)
    boxes = [(x, y, x + width, y + height) for (x, y), (width, height) in zip(layout.corners, sizes, strict=True)]
    assert all(x >= 0 and y >= 0 and right <= layout.width and low <= layout.height for x, y, right, low in boxes)
    for a, b in itertools.combinations(boxes, 2):
        assert a[2] < b[0] or b[2] < a[0] or a[3] < b[1] or b[3] < a[1]
    for (source, target), route in zip(edges, layout.routes, strict=True):
        assert route[0][1] == boxes[source][3] < boxes[target][1] == route[-1][1]
