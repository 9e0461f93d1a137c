import subprocess
import sys


def test_kernel_cache_is_invalidated_by_callee_change(tmp_path):
    import_line = "from foes_bayes._backend.jit import kernel\n"
    (tmp_path / "outer.py").write_text(
        f"{import_line}from inner import inner\n@kernel\ndef outer(): return inner()\n"
    )
    for return_value in 1, 22:
        (tmp_path / "inner.py").write_text(f"{import_line}@kernel\ndef inner(): return {return_value}\n")
        command = [sys.executable, "-c", "import outer; print(outer.outer())"]
        assert subprocess.check_output(command, cwd=tmp_path, text=True).strip() == str(return_value)
