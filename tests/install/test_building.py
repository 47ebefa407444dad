"""The build with other cards, another nvcc and an old setuptools. nvcc and nvidia-smi are fakes."""

import os
import re
import runpy
import sys

import pytest

from tests.support import ROOT, copy_source, installed_apart, run

nvcc = runpy.run_path(str(ROOT / "csrc/nvcc.py"))
CODES = {"10.2": "35 50 60 70 75", "12.4": "50 70 75 80 86 89 90", "13.0": "75 80 86 89 90 100 120"}
FAKE_NVCC = """#!/bin/sh
case "$1" in
  --version) echo "Cuda compilation tools, release {release}, V{release}.1" ;;
  --list-gpu-code) for code in {codes}; do echo "sm_$code"; done ;;
  *) if [ {release} = 10.2 ]; then echo "nvcc fatal : Value 'c++17' is not defined"; exit 1; fi
     for last; do :; done; echo "$@" > "$last" ;;
esac
"""


@pytest.fixture
def toolkit(tmp_path, monkeypatch):
    def make(release, cards="", named=""):
        scripts = {"nvcc": FAKE_NVCC.format(release=release, codes=CODES[release])}
        scripts["nvidia-smi"] = f"#!/bin/sh\nprintf '%s\\n' {cards}" if cards else "#!/bin/false"
        (tmp_path / "bin").mkdir(exist_ok=True)
        for name, script in scripts.items():
            (tmp_path / "bin" / name).write_text(script)
            (tmp_path / "bin" / name).chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path / "bin"), os.pathsep)
        monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", named)
        for name in "CUDA_HOME", "HYPERBOLIC_BUILD_CUDA":
            monkeypatch.delenv(name, raising=False)

    return make


@pytest.mark.parametrize(
    ("machine", "codes", "warning"),
    [
        (["13.0", "7.5"], "sm_75", None),
        (["13.0", "12.0 8.9 12.0"], "sm_120 sm_89", None),
        (["13.0"], "sm_75 sm_80 sm_86 sm_90 sm_100 sm_120 compute_120", None),
        (["12.4"], "sm_75 sm_80 sm_86 sm_90 compute_90", None),
        (["13.0", "7.5", "8.0;9.0a+PTX"], "sm_80 sm_90a compute_90a", None),
        (["13.0", "7.0 9.0"], "sm_90", "only for 9.0, since nvcc 13.0 has no target 7.0"),
        (["13.0", "7.0"], None, "not built, since nvcc 13.0 has no target 7.0"),
        (["12.4", "12.0"], None, "not built, since nvcc 12.4 has no target 12.0"),
        (["13.0", "", "Ampere"], None, "has no target Ampere"),
        (["10.2", "7.5"], None, "nvcc 10.2 failed (nvcc fatal : Value 'c++17' is not defined)"),
    ],
)
def test_the_targets(toolkit, tmp_path, machine, codes, warning):
    toolkit(*machine)
    (module := tmp_path / "module.so").write_text("an earlier build")
    found = nvcc["build"](nvcc["find"](), ([tmp_path / "module.cu"], []), tmp_path, module)
    assert warning in found if warning else found is None
    built = " ".join(re.findall(r",code=(\S+)", module.read_text())) if module.exists() else None
    assert built == codes


def test_a_unit_is_compiled_again_only_after_a_file_that_it_reads_changes(tmp_path):
    (folder := tmp_path / "with a space").mkdir()
    for name, text in {"a.cpp": '#include "a.h"', "a.h": "", "b.cpp": ""}.items():
        (folder / name).write_text(text)

    def times(force=False):
        units = [([folder / name], []) for name in ("a.cpp", "b.cpp")]
        objects = nvcc["units"]["compile_units"](["c++", "-c"], units, folder, force)
        return [path.stat().st_mtime_ns for path in objects]

    a, b = times()
    assert times() == [a, b]
    os.utime(folder / "a.h", ns=(a + 1, a + 1))
    assert [time > max(a, b) for time in times()] == [True, False]
    assert times(force=True)[1] > b


def test_setuptools_70_builds_and_info_repeats_the_warning(toolkit, tmp_path):
    source = copy_source(tmp_path / "source", "docs", "tests")
    for pattern in "csrc/**/*.cpp", "csrc/row_ops/*.h":  # The real ones take a minute.
        for path in source.glob(pattern):
            path.write_text("")
    old = {"PYTHONPATH": str(installed_apart("setuptools==70.0.0"))}

    def build_and_ask(card):
        toolkit("13.0", card)
        setup = sys.executable, "setup.py", "-q", "build_ext", "--inplace"
        said = run(*setup, cwd=source, env=os.environ | old).stderr
        info = run(sys.executable, "-m", "hyperbolic", "info", cwd=source).stdout
        return said, info, len([*source.glob("hyperbolic/_cuda*.so")])

    assert build_and_ask("9.0")[2] == 1
    said, info, modules = build_and_ask("7.0")
    (warning,) = re.findall(r"warning: (the CUDA kernels were not built.*)", said)
    assert (modules, warning in info) == (0, True)
    assert "not built" not in build_and_ask("9.0")[1]
