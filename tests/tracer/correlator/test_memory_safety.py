"""Replays random events under AddressSanitizer and UndefinedBehaviorSanitizer."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

from latprobe.tracer.capture.layouts import get_dtype
from tests.tracer.correlator.builder import PORT, build_tcp_header, build_udp_header
from tests.tracer.correlator.logs import EVENT_TYPES, has_type_between, is_header

EVENT_COUNT = 20_000
TIMEOUT_S = 600  # a corrupt list can make the correlator loop forever


@pytest.fixture(scope="module")
def replay_program(tmp_path_factory, pytestconfig):
    program = tmp_path_factory.mktemp("sanitized") / "replay"
    sources = [
        path
        for path in (pytestconfig.rootpath / "tracer/correlator").glob("*.c")
        if path.name not in ("correlator.c", "types.bpf.c")
    ]
    options = ["-std=gnu23", "-D_GNU_SOURCE", "-g", f"-I{pytestconfig.rootpath}"]
    options += ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    main = Path(__file__).with_name("replay_input.c")
    subprocess.run(["cc", *options, main, *sources, "-o", program], check=True)
    return program


def generate_log(seed):
    """Fields take few values, so that events refer to the same skbs, sockets and tasks."""
    rng = np.random.default_rng(seed)
    config = np.zeros((), get_dtype("correlator_config"))
    for name in config.dtype.names:
        if config.dtype[name] == np.uint8:
            config[name] = rng.integers(2)
    config["port_rule_count"] = 1

    events = np.zeros(EVENT_COUNT, get_dtype("event"))
    weights = rng.exponential(size=len(EVENT_TYPES)) ** 2
    weights[EVENT_TYPES["GAP"]] = 0.01
    events["type"] = rng.choice(len(weights), EVENT_COUNT, p=weights / weights.sum())
    events["time"] = np.cumsum(rng.choice([100, 20 * 10**9], EVENT_COUNT, p=[0.999, 0.001]))
    events["flags"] = rng.integers(256, size=EVENT_COUNT)
    events["key"] = rng.integers(rng.integers(2, 12), size=EVENT_COUNT)
    events["a"] = rng.integers(3, size=EVENT_COUNT)
    for field in ("b", "c"):
        events[field] = rng.choice([0, 1, 1, 2, 100, 140, 240, PORT, 2**32 - 1], EVENT_COUNT)
    headers = [build_tcp_header(start, size) for start in (0, 100) for size in (0, 100, 140)]
    headers += [build_udp_header(), *(rng.bytes(56) for _ in range(3))]
    parts = np.array([list(header.ljust(56, b"\0")) for header in headers]).reshape(-1, 2, 28)
    indexes = np.flatnonzero(is_header(events))
    is_end = has_type_between(events[indexes], "HEADER_END", "HEADER_END").astype(int)
    raw = events.view(np.uint8).reshape(EVENT_COUNT, -1)
    raw[indexes, :28] = parts[rng.integers(len(headers), size=len(indexes)), is_end]
    cpus = rng.integers(rng.integers(1, 4), size=EVENT_COUNT, dtype=np.uint16)
    return b"".join(part.tobytes() for part in (config, np.uint64(EVENT_COUNT), events, cpus))


@pytest.mark.parametrize("log_count", [40, pytest.param(500, marks=pytest.mark.stress)])
def test_random_events_cause_no_memory_error(replay_program, log_count):
    logs = b"".join(map(generate_log, range(log_count)))
    result = subprocess.run([replay_program], input=logs, capture_output=True, timeout=TIMEOUT_S)
    assert (result.returncode, result.stderr.decode()) == (0, "")
    assert int(result.stdout) > log_count  # rows were returned
