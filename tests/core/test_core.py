import math
import pickle

import pytest

import foes_bayes as fb
from foes_bayes.core import parallel
from foes_bayes.core.files import write_atomically


def test_quantity_repr_distinguishes_exact_bounded_and_estimated():
    interval = fb.Quantity(2.0, 2.0, 3.0, "search", details={"mode": [1, 0]})
    assert "exact" in repr(fb.Quantity.exactly(1, "enumeration"))
    assert not interval.exact
    assert "proved to lie in [1, 1.5]" in repr(interval / 2)
    assert "standard error 0.1" in repr(fb.Quantity(1.0, standard_error=0.1))
    assert "no error bound" in repr(fb.Quantity(1.0))
    assert pickle.loads(pickle.dumps(interval)).mode == [1, 0]


def test_failed_write_preserves_file_and_removes_temporary(tmp_path):
    target_path = tmp_path / "result.txt"
    target_path.write_text("earlier")
    with pytest.raises(fb.InputError, match="exists"), write_atomically(target_path):
        pass
    with pytest.raises(KeyboardInterrupt), write_atomically(target_path, overwrite=True) as temporary_path:
        temporary_path.write_text("half")
        raise KeyboardInterrupt
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("result.txt", "earlier")]


def test_results_are_independent_of_core_count():
    def draw_uniforms(cores):
        with fb.workers(cores):
            return parallel.run_tasks(
                lambda rng: rng.random(), [(rng,) for rng in parallel.spawn_generators(1, 9)]
            )

    assert draw_uniforms(1) == draw_uniforms(3)
    assert len(set(draw_uniforms(1))) == 9


def test_failing_task_cancels_other_tasks():
    def run_task(should_fail):
        while not should_fail:
            parallel.check_cancelled()
        math.sqrt(-1)

    with fb.workers(2), pytest.raises(ValueError, match=r"math domain|nonnegative"):
        parallel.run_tasks(run_task, [(True,), (False,)])
