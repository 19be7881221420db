import os
import subprocess
import sys

import pytest

from lingtext.core import parallel

V1 = "cpu/{0}cpu.cfs_quota_us", "cpu/{0}cpu.cfs_period_us"


@pytest.fixture
def large_machine(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(parallel, "_quotas", list)
    for name in ("LINGTEXT_THREADS", "OMP_NUM_THREADS", "LOKY_MAX_CPU_COUNT"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/", {"cpu.max": "200000 100000\n"}, 2),
        ("0::/", {"cpu.max": "50000 100000\n"}, 1),
        ("0::/", {"cpu.max": "max 100000\n"}, 64),
        ("0::/jobs/7", {"jobs/cpu.max": "250000 100000\n", "jobs/7/cpu.max": "800000 100000\n"}, 3),
        ("4:cpu,cpuacct:/docker/a:b\n3:cpuset:/", {V1[0].format(""): "200000\n", V1[1].format(""): "100000\n"}, 2),
        ("1:cpu:/job", {V1[0].format("job/"): "-1\n", V1[1].format("job/"): "100000\n"}, 64),
        ("0::/", {}, 64),
    ],
)
def test_threads_follow_the_quota(request, write, tmp_path, monkeypatch, membership, files, cores):
    for name, content in files.items():
        write(name, content)
    quotas = parallel._quotas(write("cgroup", membership), tmp_path)
    request.getfixturevalue("large_machine")
    monkeypatch.setattr(parallel, "_quotas", lambda: quotas)
    assert parallel.cores() == cores
    assert set(parallel.thread_limits().values()) == ({str(cores)} if cores < 64 else set())


@pytest.mark.parametrize(("share", "cores"), [("4", 4), ("4,2", 4), ("500", 64), ("0", 64), ("auto", 64)])
def test_threads_follow_a_workers_share_unless_more_are_asked_for(large_machine, monkeypatch, share, cores):
    monkeypatch.setenv("OMP_NUM_THREADS", share)
    assert parallel.cores() == cores
    monkeypatch.setenv("LINGTEXT_THREADS", "9")
    assert parallel.cores() == 9


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_the_command_line_limits_other_libraries():
    code = """
import os, pathlib, lingtext.main as main
os.sched_getaffinity = lambda _: range(64)
def execute(*_, **__):
    import jax, pyarrow
    jax.devices()
    names = [path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/comm")]
    print(pyarrow.cpu_count(), sum("XLAEigen" in name for name in names))
main._execute = execute
main.main()
"""
    environment = {name: value for name, value in os.environ.items() if "THREADS" not in name}
    environment |= {"LOKY_MAX_CPU_COUNT": "5", "JAX_NUM_CPU_DEVICES": "1"}
    assert subprocess.check_output([sys.executable, "-c", code], text=True, env=environment) == "5 5\n"


@pytest.mark.parametrize("count", [0, 1, 20])
def test_a_failure_to_read_an_item_comes_after_the_results_before_it(large_machine, count):
    def items():
        yield from range(count)
        raise OSError("damaged")

    found = []
    with pytest.raises(OSError, match="damaged"):
        for result in parallel.in_parallel(str, items()):
            found.append(result)
    assert found == list(map(str, range(count)))
