"""The timing loop, against a far end whose delays and faults the test chooses."""

import json
import signal
import socket
import struct
import threading
import time
from contextlib import ExitStack, contextmanager, suppress

import numpy as np
import pytest

from latprobe.timeline.saved import load
from tests.lab.rtt.pair import FAR
from tests.support.cli import parsed

COUNT, WARMUP = 200, 20


@contextmanager
def far_end(pair, replies):
    """`replies(number, payload)` lists the answers to each measured request."""
    with pair.far.entered():
        server = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    server.bind((FAR, 7470))
    server.settimeout(0.05)
    done = threading.Event()

    def answer():
        while not done.is_set():
            with suppress(TimeoutError):
                payload, client = server.recvfrom(2000)
                number = struct.unpack_from("<I", payload, 12)[0] - WARMUP
                for reply in replies(number, payload) if number >= 0 else [payload]:
                    server.sendto(reply, client)

    thread = threading.Thread(target=answer)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        server.close()


def measured(pair, tmp_path, replies, stack="udp", rate=1000):
    options = ["--to", FAR, "--stack", stack, "-n", COUNT, "--rate", rate, "-o", tmp_path / "run"]
    with far_end(pair, replies):
        parsed(pair.rtt("--json", *options))
    return load(tmp_path / "run").stacks[0]


def test_a_stall_shows_in_every_request_that_was_due_during_it(pair, tmp_path):
    def replies(number, payload):
        time.sleep(0.15 if number == 10 else 0)
        return [payload]

    stack = measured(pair, tmp_path, replies)
    assert (stack.sent, stack.lost, stack.warmup.packets) == (COUNT, 0, WARMUP)
    assert stack.ns.rows()[10] >= 150e6
    # The request due k ms into the stall cannot be answered before its end.
    assert (stack.intended_ns.rows()[10:160] >= (150 - np.arange(150)) * 1e6).all()
    assert np.count_nonzero(stack.ns.rows() > 75e6) < 20


def test_lost_wrong_and_repeated_replies(pair, tmp_path):
    def replies(number, payload):
        faults = {3: [], 50: [payload[:-1] + b"!"], 51: [payload[:-1]], 52: [payload + b"!"]}
        return faults.get(number, [payload, payload])

    for name in ("udp", "af-xdp"):
        stack = measured(pair, tmp_path, replies, name)
        assert (stack.sent, stack.lost) == (COUNT, 4)
        assert np.flatnonzero(np.isnan(stack.ns.rows())).tolist() == [3, 50, 51, 52]


def test_waiting_for_a_lost_reply_is_not_taken_for_a_stall(pair, tmp_path):
    stack = measured(pair, tmp_path, lambda n, payload: [] if n < 50 else [payload], rate=200)
    assert stack.lost == 50
    assert stack.intended_ns.rows()[50] < 500e6  # the 50 waits took 750 ms too long


def test_an_injected_delay_is_measured(pair):
    def replies(number, payload):
        time.sleep(0.004)
        return [payload]

    with far_end(pair, replies):
        (stack,) = parsed(
            pair.rtt("--json", "--to", FAR, "--stack", "udp", "-n", COUNT, "--rate", 0)
        )["stacks"]
    assert stack["intended_ns"] is None
    assert 4e6 <= stack["ns"]["min"] < 8e6


@pytest.mark.stress
def test_a_long_stop_of_latprobe_itself_loses_nothing(pair):
    def replies(number, payload):
        if number == 30:
            client.send_signal(signal.SIGSTOP)
            time.sleep(6)
            client.send_signal(signal.SIGCONT)
            time.sleep(0.01)
        return [payload]

    options = ["--to", FAR, "--stack", "udp", "-n", COUNT, "--rate", 1000]
    with far_end(pair, replies), pair.started(*options) as client:
        (stack,) = json.loads(client.communicate()[0])["stacks"]
    assert (stack["sent"], stack["lost"]) == (COUNT, 0)


def test_a_far_end_that_goes_away_ends_the_run_and_keeps_its_results(pair):
    gone = threading.Event()

    def replies(number, payload):
        if number == 30:
            gone.set()
        return [payload]

    options = ["--to", FAR, "--stack", "udp", "-n", COUNT, "--rate", 50]
    with ExitStack() as held:
        with far_end(pair, replies):
            client = held.enter_context(pair.started(*options))
            assert gone.wait(60)
        (stack,) = json.loads(client.communicate()[0])["stacks"]
    assert 30 < stack["sent"] < COUNT
    assert "Connection refused" in stack["note"]
