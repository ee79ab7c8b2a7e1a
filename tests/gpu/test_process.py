"""The real process, which finds the stand-in as it would find NVIDIA's library."""

import asyncio

import psutil

from tests.gpu.standin import SYSTEM, Fault, h100
from tests.support.programs import exporter, free_port, until

PAGE = 'sglang:num_running_reqs{model_name="m",engine_type="unified",tp_rank="0"} %d\n'


def start(nvml, folder, *flags):
    return exporter(folder, *flags, env={"LD_LIBRARY_PATH": str(nvml.folder)})


async def test_call_that_never_returns_costs_only_the_gpu_metrics(nvml, stub, tmp_path):
    worker = await stub({"/metrics": PAGE % 1})
    nvml.plug(h100())

    def watch():
        with start(nvml, tmp_path, "--worker", worker.address, "--poll.interval", 0.1) as running:
            process = psutil.Process(running.process.pid)
            until(lambda: running.output().sum("gpu_up"))
            nvml.change(0, {"PowerUsage": Fault.HANG})
            until(lambda: running.output().sum("nvml_problem", reason="timeout"))
            calls, threads, polls = nvml.calls(), process.num_threads(), worker.calls["/metrics"]

            worker.routes["/metrics"] = PAGE % 7
            until(lambda: worker.calls["/metrics"] >= polls + 10)
            output = running.output()
            assert (output.sum("requests_running"), output.sum("nvml_up")) == (7, 0)
            assert not [s for s in output.samples() if s.name.startswith("sglx_gpu_")]
            assert nvml.calls() == calls
            assert process.num_threads() <= threads + 1  # the scan of processes comes and goes
            assert running.log.read_text().count("no GPU metrics") == 1

            nvml.heal()
            until(lambda: running.output().sum("gpu_up"))

            nvml.change(0, {"PowerUsage": Fault.HANG})
            until(lambda: running.output().sum("nvml_problem", reason="timeout"))
            running.process.terminate()
            assert running.process.wait(timeout=60) == 0

    await asyncio.to_thread(watch)


def test_start_that_never_returns_holds_up_neither_serving_nor_exit(nvml, tmp_path):
    nvml.change(SYSTEM, {"Init": Fault.HANG})
    with start(nvml, tmp_path, "--worker", f"127.0.0.1:{free_port()}") as running:
        until(lambda: nvml.calls()["Init"] and running.output().sum("worker_up") == 0)
        running.process.terminate()
        assert running.process.wait(timeout=60) == 0


def test_scrapes_do_not_call_the_driver(nvml, tmp_path):
    nvml.plug(h100())
    flags = ("--worker", f"127.0.0.1:{free_port()}", "--poll.interval", "10m")
    with start(nvml, tmp_path, *flags) as running:
        until(lambda: running.output().sum("gpu_up"))
        for _ in range(20):
            assert running.output().sum("gpu_power_watts") == 124.8
        assert nvml.calls()["PowerUsage"] == 1


def test_config_ties_gpus_to_a_worker_by_index_or_uuid(nvml, tmp_path):
    nvml.plug(h100(), h100(), h100())
    config = tmp_path / "config.yml"
    config.write_text(f"workers:\n  - url: 127.0.0.1:{free_port()}\n    gpus: [0, GPU-2]\n")
    with start(nvml, tmp_path, "--config.file", config, "--poll.interval", 0.1) as running:
        assert until(lambda: running.output().by("gpu", "gpu_worker_info")) == {"0": 1, "2": 1}
