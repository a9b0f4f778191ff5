import subprocess
import sys

from pipeline.tracking.client import client
from pipeline.tracking.records import Client, Home


def test_the_homes_file_reads_as_mlflow_reads_it(add_version):
    def agreed():
        home, mlflow = (
            (
                [(each.model(name), each.versions(name)) for name in ("shop-dlda", "copy", "moved", "none")],
                [each.version("shop-dlda", number) for number in range(1, 6)],
                each.tag_values("temporec.name"),
            )
            for each in (Home(), Client())
        )
        assert home == mlflow
        return home[0][0]

    assert agreed() == (None, [])
    first, *_ = (add_version() for _ in range(3))
    client().create_model_version("shop-dlda", first.source)
    client().copy_model_version("models:/shop-dlda/2", "copy")
    for number in (1, 2):
        client().set_registered_model_alias("shop-dlda", "champion", str(number))
        assert agreed()[0].aliases == {"champion": number}
    client().delete_model_version("shop-dlda", "2")
    model, versions = agreed()
    assert (model.aliases, [each.version for each in versions]) == ({}, [1, 3, 4])
    client().rename_registered_model("copy", "moved")
    agreed()
    client().delete_registered_model("shop-dlda")
    assert agreed() == (None, [])


def test_reading_commands_leave_the_slow_libraries_alone(add_version, tmp_path):
    def imported(*arguments):
        code = f"import sys, pipeline.cli.main as m; assert not m.main({arguments}); print(*sys.modules)"
        done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, check=True)
        return set(done.stdout.decode().splitlines()[-1].split())

    add_version()
    assert not imported("models") & {"mlflow", "numpy"}
    assert not imported("recommend", "--user", "1", "--version", "1") & {"mlflow", "sqlalchemy", "fsspec"}
