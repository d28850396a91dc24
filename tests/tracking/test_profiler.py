import functools
import re
import subprocess
from pathlib import Path

from recsys.training.stepper import StepInputs
from tests.toys import TOY, result_of, train
from tests.training.test_precision import graph_of
from tests.training.test_step import create

PHASES = ["input", "lookup", "forward", "backward", "exchange", "update"]


def test_an_nvtx_tool_sees_every_phase_of_every_step_in_the_window_as_it_runs(recsys):
    subprocess.run(["cc", "-shared", "-fPIC", Path(__file__).with_name("nvtx_tool.c"), "-o", "tool.so"], check=True)
    options = ["model.batch_norm=true", "model.dropout=0.1", "trainer.epochs=2"]
    profile = ["tracking.profile_steps=[7,9]", "tracking.profile_trace=true"]
    done = recsys(*TOY, *options, *profile, "run_dir=run", NVTX_INJECTION64_PATH=str(Path("tool.so").resolve()))
    assert (done.returncode, done.stderr) == (0, "")

    def around(name, inside=()):
        return [["start", name], *inside, ["end", name]]

    iteration = around("iteration", [event for name in PHASES for event in around(name)])
    expected = around("capture", [*iteration, *iteration, *around("evaluation"), *iteration])
    assert [line.split(",")[:2] for line in Path("nvtx.log").read_text().splitlines()] == expected
    assert re.findall(r"^(\w+) +(\d) +[\d.,]+ +[\d.,]+%$", done.stdout, re.MULTILINE) == [
        *((name, "3") for name in PHASES),
        ("evaluation", "1"),
        ("iteration", "3"),
        ("serial", "3"),
    ]
    assert 0 < float(re.findall(r"^serial .* ([\d.]+)%$", done.stdout, re.MULTILINE)[0]) < 100
    (trace,) = Path("run/profile").rglob("*.xplane.pb")
    assert b"RecsysLookup" in trace.read_bytes()
    assert result_of("run")["weights_digest"] == train(*options)["weights_digest"]


def test_each_op_lies_between_the_marks_of_its_phase():
    class Silent:
        begin = end = staticmethod(lambda name: None)

    step, batches = create("model=mlp")
    step.step(batches[0], StepInputs(1, 0.1, 0.1), profiler=(profiler := Silent()))
    (function,) = step._compiled_train(profiler)._graphs.values()
    ops = function.graph.get_operations()

    @functools.cache
    def ancestors(op):
        direct = [*(tensor.op for tensor in op.inputs), *op.control_inputs]
        return set(direct).union(*map(ancestors, direct))

    marks = [op for op in ops if op.type == "PyFunc"]

    def phase_of(op):
        begun = sum(mark in ancestors(op) for mark in marks)
        assert op in ancestors(marks[begun])
        return PHASES[1:][begun // 2] if begun % 2 else None

    found = {(op.type, phase_of(op)) for op in ops if op.type.startswith(("Recsys", "MatMul"))}
    assert found == {
        ("RecsysLookup", "lookup"),
        ("RecsysLayers", "forward"),
        ("RecsysProject", "forward"),
        ("RecsysProjectGradient", "backward"),
        ("RecsysLayersGradient", "backward"),
        ("RecsysSortRoute", "exchange"),
        ("RecsysUpdateDense", "update"),
        ("RecsysUpdateTables", "update"),
    }


def test_switched_off_it_adds_nothing_to_the_graph():
    step, batches = create("model=mlp")
    assert "PyFunc" not in {op.type for op in graph_of(step, batches[0]).get_operations()}
