import contextlib
import json
import os
import pty
import signal
import socket
import subprocess
import time
import urllib.request

import pytest
from prometheus_client.parser import text_string_to_metric_families

from latprobe.host.netns import Namespace
from tests.support.cli import LATPROBE, assert_refused, latprobe, report
from tests.support.places import Here, medians, named_chain


@pytest.fixture
def hosts():
    with named_chain(Here(), 3) as made:
        yield made


@contextlib.contextmanager
def watching(router, folder, *options, **popen):
    """Yields once the probes are on; leaving presses Ctrl-C, and fills in the summary."""
    metrics, summary = folder / "metrics.prom", {}
    argv = [LATPROBE, "watch", "left0", "--json", "--prometheus", metrics, *map(str, options)]
    with Namespace(router.path) as namespace, namespace.entered():
        watch = subprocess.Popen([*argv, "--duration", "60"], stdout=subprocess.PIPE, **popen)
    with watch:
        try:
            while not metrics.exists():
                assert watch.poll() is None
                time.sleep(0.02)
            yield summary
        finally:
            watch.send_signal(signal.SIGINT)
        summary |= json.loads(watch.stdout.read())
    assert watch.returncode == 0


def udp(host):
    with Namespace(host.path) as namespace, namespace.entered():
        return socket.socket(type=socket.SOCK_DGRAM)


def exchange(a, router, b, ports):
    """For each port: one packet to the router, its answer, and two through to b."""

    with udp(a) as client:
        for port in ports:
            with udp(router) as server, udp(b) as far:
                for sink in server, far:
                    sink.bind(("", port))
                    sink.settimeout(10)
                client.sendto(b"secret payload", (router.ipv4, port))
                server.sendto(*server.recvfrom(99))
                for _ in range(2):
                    client.sendto(b"secret payload", (b.ipv4, port))
                    far.recv(99)


def complete(summary):
    return {t["name"]: t["total"]["ns"]["n"] for t in summary["timelines"] if t["total"]["ns"]}


def samples(text, name):
    families = text_string_to_metric_families(text)
    return [sample for family in families for sample in family.samples if sample.name == name]


def test_each_direction_is_counted_exported_and_saved_without_payload(hosts, tmp_path):
    saved = tmp_path / "run.parquet"
    with watching(hosts[1], tmp_path, "--filter", "udp port 7000", "-o", saved) as summary:
        exchange(*hosts, [7000, 7001] * 40)
    assert complete(summary) == {"received": 40, "sent": 40, "forwarded": 80}
    assert summary["packets"]["complete"] == 80
    assert len(summary["slow"]) == 5
    assert all(":7000" in packet["flow"] for packet in summary["slow"])
    counts = samples((tmp_path / "metrics.prom").read_text(), "latprobe_stage_seconds_count")
    totals = {s.labels["path"]: s.value for s in counts if s.labels["stage"] == "total"}
    assert totals == complete(summary)
    assert report("report", saved) == summary
    assert b"secret" not in saved.read_bytes()


def test_a_sender_that_was_long_unselected_is_still_counted(hosts, tmp_path):
    with watching(hosts[1], tmp_path, "--filter", "udp port 7000") as summary:
        for port in [7001] * 40 + [7000] * 10:
            with udp(hosts[1]) as source:
                source.sendto(b"x", (hosts[0].ipv4, port))
    sent = summary["timelines"][1]["packets"]
    assert (sent["seen"], sent["complete"], sent["incomplete"]) == (10, 10, 0)


def test_groups_are_bounded_and_lose_no_packet(hosts, tmp_path):
    with watching(hosts[1], tmp_path, "--by", "flow", "--filter", "udp") as summary:
        exchange(*hosts, range(7000, 7100))
    groups = {name: n for name, n in complete(summary).items() if name.startswith("forwarded ")}
    assert len(groups) == 65
    assert groups.pop("forwarded other") == 72
    assert set(groups.values()) == {2}


def test_one_process_by_cpu_with_the_endpoint_and_the_live_screen(hosts, tmp_path):
    screen, terminal = pty.openpty()
    options = ["--pid", os.getpid(), "--by", "cpu", "--listen", 9464, "--interval", 0.2]
    environment = os.environ | {"TERM": "xterm"}
    with watching(hosts[1], tmp_path, *options, stderr=terminal, env=environment) as summary:
        exchange(*hosts, [7000] * 10)
        shown = b""
        while b"socket_queue" not in shown:
            shown += os.read(screen, 65536)
        with Namespace(hosts[1].path) as namespace, namespace.entered():
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            served = opener.open("http://127.0.0.1:9464/metrics", timeout=10).read().decode()
            with pytest.raises(ConnectionRefusedError):
                socket.create_connection((hosts[1].ipv4, 9464), 10)
    os.close(screen), os.close(terminal)
    assert samples(served, "latprobe_packets_total")
    counts = complete(summary)
    assert (counts["received"], counts["sent"], counts.get("forwarded")) == (10, 10, None)
    assert sum(n for name, n in counts.items() if name.startswith("sent cpu ")) == 10


def test_real_nics_have_every_stage(guest):
    ping = "timeout 100 ip netns exec A ping -q -i0.05 198.19.1.2"
    pid = guest.output(f"{ping} >/dev/null 2>&1 & echo $!").strip()
    try:
        result = guest.report("watch", "eth0", "-n", 20, "--by", "queue", "--filter", "icmp")
    finally:
        guest.output(["kill", pid])
    assert list(medians(result)) == ["link_rx", "net_rx", "net_tx", "link_tx", "dma_tx"]
    assert complete(result)["forwarded queue 0"] == result["packets"]["complete"] >= 20
    assert {packet["flow"][:4] for packet in result["slow"]} == {"icmp"}


def test_a_quiet_interface_is_unknown_not_zero(hosts):
    result = report("watch", "left0", "--netns", hosts[1].name, "--duration", 0.1)
    assert result["packets"]["seen"] == 0
    assert result["total"]["ns"] is None


def test_bad_input(hosts):
    def watch(*arguments):
        return latprobe("watch", "--netns", hosts[1].name, "--duration", 0.1, *arguments)

    assert_refused(watch("nope0"), 2, "nope0")
    assert_refused(watch("left0", "--filter", "ether host 1:2:3:4:5:6"), 2, "pcap-filter")
    assert_refused(watch("left0", "--prometheus", "/no/such/folder/x"), 1, "cannot write")
