import itertools
import json
import os
import random
import re
import shutil
import subprocess
from urllib.parse import unquote
from xml.etree import ElementTree

import pytest

import graphc
from graphc import nn, static
from graphc.debug.layout import lay_out

pytestmark = pytest.mark.usefixtures("static_mode")

ODD_NAME = "</script><b>&amp;\"'{{js}}\x01"
CHROMIUM = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
CHROMIUM += " --disable-component-update --disable-sync --window-size=1400,850 --dump-dom"
FIREFOX = {"browser.dom.window.dump.enabled": True, "network.dns.disabled": True}
PROGRAMS = {"chromium": ("chromium", "chromium-browser", "google-chrome"), "firefox": ("firefox", "firefox-esr")}


@pytest.fixture(params=["chromium", pytest.param("firefox", marks=pytest.mark.slow)])
def browse(request, tmp_path):
    """Opens a page from a file, runs the body of a JavaScript function in it, and gives what that returns."""
    browser = next(filter(None, map(shutil.which, PROGRAMS[request.param])), None)
    if browser is None:
        pytest.skip(f"no {request.param} on the PATH")

    def run(page, body):
        script = f"""<script>
            const text = (selector) => document.querySelector(selector).textContent;
            const all = (selector) => [...document.querySelectorAll(selector)];
            const click = (node) => {{
              node.dispatchEvent(new MouseEvent("click", {{bubbles: true}}));
              if (node.hash) location.hash = node.hash;
              route();
            }};
            const open = (label) => click(all("a").find((a) => a.firstChild?.textContent === label));
            const pick = (label) => click(all("[data-box]").find((box) => box.textContent.startsWith(label)));
            const find = (query, shiftKey = false) => {{
              byId("search").value = query;
              byId("search").dispatchEvent(new KeyboardEvent("keydown", {{key: "Enter", shiftKey}}));
              return route(), text("#found");
            }};
            let answer;
            try {{ answer = (() => {{ {body} }})(); }} catch (error) {{ answer = error + error.stack; }}
            window.onhashchange = null;
            window.dump?.(`<output>${{encodeURIComponent(JSON.stringify(answer))}}</output>\\n`);
            document.body.replaceChildren(element("output", {{}}, [encodeURIComponent(JSON.stringify(answer))]));
        </script>"""
        (tmp_path / "page.html").write_text(page.replace("</body>", script + "</body>"), "utf-8")
        command = [*CHROMIUM.split(), f"--user-data-dir={tmp_path}/profile", *["--no-sandbox"] * (os.geteuid() == 0)]
        if request.param == "firefox":
            preferences = (f"user_pref({json.dumps(key)}, {json.dumps(item)});" for key, item in FIREFOX.items())
            (tmp_path / "user.js").write_text("\n".join(preferences))
            command = ["--headless", "--profile", tmp_path, "--screenshot", tmp_path / "page.png"]
        command = [browser, *command, (tmp_path / "page.html").as_uri()]
        printed = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
        return json.loads(unquote(re.search("<output>(.*)</output>", printed)[1]))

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
        return {...seen, memory: text("#memory-totals")};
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
    assert seen["memory"].startswith("Peak")


@pytest.mark.thorough
def test_a_training_step_opens_on_its_model_and_keeps_the_readers_place(browse):
    x, labels = static.data("x", [-1, 32, 16]), static.data("labels", [-1], "int64")
    z = nn.Sequential(*(nn.Sequential(nn.Linear(16, 64), nn.Tanh(), nn.Linear(64, 16)) for _ in range(9)))(x).mean(1)
    z.name = "pooled"
    loss = nn.functional.cross_entropy(
        z,
        labels,
    )
    graphc.optimizer.Adam().minimize(loss)
    line = loss.get_defining_op().line
    seen = browse(
        static.Executor().compile(fetch_list=[loss]).to_html(),
        f"""
        const inSight = (node) => {{
          const [inner, outer] = [node.getBoundingClientRect(), canvas.getBoundingClientRect()];
          const isWithin = (low, high) => inner[low] >= outer[low] && inner[high] <= outer[high];
          return isWithin("top", "bottom") && isWithin("left", "right");
        }};
        const seen = {{folded: all("[data-box^=s]").map((box) => box.textContent), boxes: all("[data-box]").length}};
        byId("zoom-fit").click();
        seen.fits = inSight(picture.element);
        pick("▸ Adam");
        seen.path = text("#path");
        const keys = Object.keys(data.graphs.fused.pictures);
        seen.widest = Math.max(...keys.map((key) => loadPicture("fused", key).size.width));
        open("Program");
        const queries = ["[16, 64]", "tanh f32[-1,32,64]", "pooled", "test_viewer.py:{line // 10}"];
        seen.found = queries.map((query) => find(query));
        seen.steps = [false, false, true, true].map((backwards) => find("tanh f32", backwards));
        find("test_viewer.py:{line} cross_entropy");
        seen.statement = text(".origins pre");
        for (let k = 0; k < 8; k++) byId("zoom-in").click();
        const title = () => selectedBox().querySelector("text");
        const place = () => [location.hash, picture.scale, canvas.scrollLeft, canvas.scrollTop, inSight(title())];
        seen.places = [place()];
        open("Kernels"), open("Memory");
        seen.memory = [text("#memory-totals"), all("#buffers td").slice(0, 3).map((cell) => cell.textContent)];
        Object.assign(all("#sizes input")[0], {{value: 1000}}).dispatchEvent(new Event("input"));
        seen.larger = all("#buffers td").slice(1, 3).map((cell) => cell.textContent);
        click(all("#buffers th")[2]);
        seen.smallest = all("#buffers td")[2].textContent;
        click(all("#buffers a").at(-1));
        seen.writer = text("#details h2");
        open("Program");
        seen.places.push(place());
        seen.sizes = [...new Set([JSON.stringify(data.graphs), text("#sizes")].join().match(/\\bn\\d+/g))];
        return seen;
        """,
    )
    assert seen["boxes"] <= 40 and seen["fits"] and seen["path"] == "Whole graph / Adam" and seen["widest"] < 8000
    assert {"Adam", "backward"} <= {title.split()[1].rstrip("0123456789") for title in seen["folded"]}
    assert [re.sub(r"^\d+ of ", "", found) for found in seen["found"][1:]] == ["9", "1", "0 found"]
    assert seen["found"][0].startswith("1 of ") and seen["steps"] == ["1 of 9", "2 of 9", "1 of 9", "9 of 9"]
    assert seen["statement"] == "loss = nn.functional.cross_entropy(\n    z,\n    labels,\n)"
    assert seen["places"][0] == seen["places"][1] and seen["places"][0][-1] and len(seen["sizes"]) == 1
    assert seen["memory"][0].startswith("Peak") and seen["memory"][1][1:] == ["f32[32,32,64]", "262 kB"]
    assert seen["larger"] == ["f32[1000,32,64]", "8.19 MB"] and seen["smallest"].endswith(" B")
    assert seen["writer"].startswith("Kernel k")


def test_loops_are_regions_and_each_op_says_where_it_runs(browse):
    x, w = static.data("x", [64, 64]), static.data("w", [64, 64])
    y = static.nn.while_loop(lambda y: y.max() < 5, lambda y: [static.nn.cond(y.sum() > 0, y.sin, y.cos)], [x @ w.T])[0]
    seen = browse(
        static.Executor().compile(fetch_list=[y, x.exp() + x.exp(), graphc.ones([2]) * 3]).to_html(),
        """
        const seen = {fused: text("#graph"), feedback: [all("path.back").length], runs: {}};
        find("matmul f32[64,64]"), text("#details").includes("pack(") && find("matmul f32[64,64]");
        open("LLVM");
        seen.llvm = text("#details .code");
        open("Program");
        seen.program = text("#graph"), seen.feedback.push(all("path.back").length);
        data.ops.forEach((op, k) => ((location.hash = `program/${k}`), route(), (seen.runs[op.name] = text("#runs"))));
        return seen;
        """,
    )
    assert "while lt(" in seen["fused"] and "if lt(0.0, " in seen["fused"] and seen["feedback"] == [1, 1]
    assert re.search(r"while max\(%\d+\) < 5.0", seen["program"]) and "if 0.0 < sum(" in seen["program"]
    assert "llvm.fma" in seen["llvm"] or "fmul" in seen["llvm"]
    runs = seen["runs"]
    assert [runs[name] for name in ("while", "cond", "lt")] == [
        f"Computed by {k}" for k in ("loop", "branch", "branch")
    ]
    assert runs["transpose"].startswith("Not stored, but read through by k") and all(runs.values())
    assert runs["exp"].startswith("It was merged with an equal op: expComputed by k")


@pytest.mark.thorough
def test_an_op_can_be_found_among_5000(browse):
    x, w = static.data("x", [16, 16]), static.data("w", [16, 16])
    for number in range(5000):
        x = graphc.erf(x) if number == 4801 else x * w if number % 25 else x @ w
    seen = browse(
        static.Executor().compile(fetch_list=[x]).to_html(),
        """
        open("Program");
        find("erf f32");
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
