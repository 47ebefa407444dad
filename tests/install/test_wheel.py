import os
import re
import sys
import zipfile

import pytest

from tests.native.test_cuda import float32_stacks
from tests.support import ROOT, copy_source, need_program, run


@pytest.mark.full
def test_a_wheel_built_from_the_sdist_runs_from_any_folder(tmp_path):
    source = copy_source(tmp_path / "source")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/nvidia-smi").symlink_to(need_program("false"))  # a machine with no card
    no_card = {"PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}", "TORCH_CUDA_ARCH_LIST": ""}
    run(sys.executable, "-m", "build", "--outdir", tmp_path, source, env=os.environ | no_card)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        shipped = {name for name in wheel.namelist() if name.endswith(".py")}
    walk = os.walk(ROOT / "hyperbolic", followlinks=True)  # kernels and probes are links
    files = (f"{folder}/{name}" for folder, _, names in walk for name in names)
    written = {os.path.relpath(file, ROOT) for file in files if file.endswith(".py")}
    assert shipped == written
    assert (tmp_path / "site/hyperbolic/kernels/tuning.json").is_file()
    assert (tmp_path / "site/hyperbolic/probes/report/page.html").is_file()
    assert (tmp_path / "site/hyperbolic/probes/data/languages/de.toml").is_file()
    code = (
        "import hyperbolic.__main__ as m; assert 'site' in m.__file__; m.main(['info', '--check'])"
    )
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    assert "check passed" in run(sys.executable, "-c", code, cwd=tmp_path, env=environment).stdout

    known = re.findall(r"sm_(\d+)", run(need_program("nvcc"), "--list-gpu-code").stdout)
    stacks = float32_stacks(next(tmp_path.glob("site/hyperbolic/_cuda.*.so")))
    assert stacks.keys() == {"75", "80", "86", "90", "100", "120"}.intersection(known)
    assert {target: max(sizes) for target, sizes in stacks.items()} == dict.fromkeys(stacks, 0)
