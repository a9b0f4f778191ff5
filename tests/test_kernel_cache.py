import shutil
import subprocess
import sys
from pathlib import Path

import pipeline

SCRIPT = "from pipeline.caller import answer; print(answer(), sum(answer.stats.cache_hits.values()))"


def test_an_upgrade_of_a_file_that_a_kernel_imports_compiles_it_anew(tmp_path):
    package = tmp_path / "pipeline"
    shutil.copytree(Path(pipeline.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    (package / "middle.py").write_text("from pipeline import constant\nVALUE = constant.VALUE\n")
    (package / "caller.py").write_text(
        "from pipeline.kernels.threads import kernel\nfrom pipeline.middle import VALUE\n"
        "@kernel\ndef answer():\n    return VALUE\n"
    )

    def answer_and_hits(value):
        (package / "constant.py").write_text(f"VALUE = {value}\n")
        return subprocess.check_output([sys.executable, "-c", SCRIPT], cwd=tmp_path, text=True).split()

    assert [answer_and_hits(value) for value in (1, 1, 22)] == [["1", "0"], ["1", "1"], ["22", "0"]]
