"""A signal or a fault ends a measuring command with its report and files, marked partial."""

import json
import os
import pty
import signal
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from latprobe.host import programs
from latprobe.host.netns import Namespace
from tests.support.cli import LATPROBE, assert_refused, latprobe, report
from tests.support.places import Here, named_chain

TIMEOUT_S = 60
# At RATE, COUNT packets take far longer than TIMEOUT_S, so only a stop can end the run.
RATE, COUNT, WARMUP = 1000, 1_000_000, 10
STOP_AFTER_PACKETS = 300
GENERATED = f"-n {COUNT} --rate {RATE} --warmup {WARMUP}"
COMMANDS = {
    "tx": f"tx {GENERATED} --from {{client.name}} --to {{router.ipv4}}",
    "rx": f"rx {GENERATED} --netns {{router.name}} --in left0 --from {{client.name}}",
    "route": f"route --ping {GENERATED} --netns {{router.name}} --in left0 --out right0"
    " --from {client.name} --to {server.ipv4}",
}


@pytest.fixture
def hosts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with named_chain(Here(), 3) as chain:
        yield chain


def format_command(template, hosts):
    client, router, server = hosts
    return template.format(client=client, router=router, server=server).split()


def run_in(host, command):
    return Here().output(f"ip netns exec {host.name} {command}")


def count_sent_packets(host):
    (link,) = json.loads(run_in(host, "ip -json -stats link show right0"))
    return link["stats64"]["tx"]["packets"]


def wait_until(condition, process):
    deadline = time.monotonic() + TIMEOUT_S
    while not condition():
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.02)


@contextmanager
def start_latprobe(*arguments, prefix=(), **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    argv = [*prefix, LATPROBE, *arguments, "-o", "run.parquet"]
    with programs.started(argv, **pipes | options) as process:
        yield process


@contextmanager
def start_watch(host, *arguments, name="left0", **options):
    """Yield once the probes are attached, which is when the first metrics are written."""
    Path("metrics").mkdir()
    selection = [name, "--netns", host.name, "--filter", "udp", "--interval", "0.1"]
    with start_latprobe(
        "watch", *selection, "--prometheus", "metrics/file", *arguments, **options
    ) as process:
        wait_until(Path("metrics/file").exists, process)
        yield process


def wait_for_exports(process, count):
    for _ in range(count):
        Path("metrics/file").unlink()
        wait_until(Path("metrics/file").exists, process)


def send_datagrams(source, destination, count):
    with Namespace(source.path) as namespace, namespace.entered():
        sender = socket.socket(type=socket.SOCK_DGRAM)
    with sender:
        for _ in range(count):
            sender.sendto(b"x", (destination.ipv4, 9))


def finish_run(process, exit_code):
    """Return the saved run's JSON, stdout and stderr."""
    stdout, stderr = process.communicate(timeout=TIMEOUT_S)
    assert process.returncode == exit_code, stderr
    return report("report", "run.parquet"), stdout, stderr


@pytest.mark.parametrize(
    ("command", "number"), [("tx", signal.SIGINT), ("rx", signal.SIGTERM), ("route", signal.SIGHUP)]
)
def test_signal_keeps_generated_traffic(hosts, command, number):
    arguments = format_command(COMMANDS[command], hosts)
    with start_latprobe(*arguments, "--json", "--csv", "run.csv") as process:
        wait_until(lambda: count_sent_packets(hosts[0]) > STOP_AFTER_PACKETS, process)
        process.send_signal(number)
        run, stdout, _ = finish_run(process, 0)
    assert json.loads(stdout) == run
    assert run["partial"] is True
    assert run["notes"][0] == f"Partial run: interrupted by {number.name}."
    assert STOP_AFTER_PACKETS / 2 < run["packets"]["complete"] < count_sent_packets(hosts[0])
    assert len(Path("run.csv").read_text().splitlines()) == 1 + run["packets"]["complete"]


@pytest.mark.parametrize("command", COMMANDS)
def test_deleted_link_keeps_generated_traffic(hosts, command):
    with start_latprobe(*format_command(COMMANDS[command], hosts)) as process:
        wait_until(lambda: count_sent_packets(hosts[0]) > STOP_AFTER_PACKETS, process)
        run_in(hosts[0], "ip link delete right0")
        run, stdout, stderr = finish_run(process, 1)
    assert run["partial"] is True
    assert run["packets"]["complete"] > STOP_AFTER_PACKETS / 2
    assert "Partial run" in stdout
    assert "ended early" in stderr


def test_deleted_link_ends_rx_of_other_traffic(hosts):
    reader = "import socket; s = socket.socket(type=2); s.bind(('', 9)); open('bound', 'w')"
    reader += "; [s.recv(9) for _ in range(20)]; open('done', 'w'); s.recv(9)"
    arguments = ["rx", "--netns", hosts[1].name, "--in", "left0", "-o", "run.parquet"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with programs.started(
        [LATPROBE, *arguments, "--", "python3", "-c", reader], **pipes
    ) as process:
        wait_until(Path("bound").exists, process)
        send_datagrams(hosts[0], hosts[1], 20)
        wait_until(Path("done").exists, process)
        run_in(hosts[1], "ip link delete left0")
        run, _, stderr = finish_run(process, 1)
    assert (run["partial"], run["packets"]["complete"]) == (True, 20)
    assert "left0 was deleted" in stderr


@pytest.mark.parametrize("is_signal", [True, False], ids=["signal", "deleted-link"])
def test_rtt_keeps_the_interrupted_stack(hosts, is_signal):
    arguments = f"rtt --stack icmp,udp -n {COUNT} --rate {RATE} --to {hosts[1].ipv4}".split()
    prefix = ["ip", "netns", "exec", hosts[0].name]
    with start_latprobe(*arguments, "--peer", hosts[1].name, prefix=prefix) as process:
        wait_until(lambda: count_sent_packets(hosts[0]) > 500 + STOP_AFTER_PACKETS, process)
        if is_signal:
            process.send_signal(signal.SIGINT)
        else:
            run_in(hosts[0], "ip link delete right0")
        run, _, _ = finish_run(process, 0 if is_signal else 1)
    icmp, udp = run["stacks"]
    assert run["partial"] is True
    assert icmp["ns"]["n"] > STOP_AFTER_PACKETS / 2
    assert icmp["lost"] == 0 or not is_signal
    assert udp["basis"] == "unavailable"


def test_signal_keeps_every_point_of_a_filter_sweep(hosts):
    screen, terminal = pty.openpty()
    arguments = f"filter --firewall nftables --rules 0,32 -n {COUNT}".split()
    with start_latprobe(*arguments, stderr=terminal, env=os.environ | {"TERM": "xterm"}) as process:
        os.close(terminal)
        progress = b""
        while b"round 1 of" not in progress:
            progress += os.read(screen, 4096)
        process.send_signal(signal.SIGINT)
        run, _, _ = finish_run(process, 0)
    os.close(screen)
    assert run["partial"] is True
    points = {(point["filter"], point["rules"]): point["ns"]["n"] for point in run["sweep"]}
    assert list(points) == [("none", 0), ("nftables", 0), ("nftables", 32)]
    assert all(0 < count < COUNT for count in points.values())


def test_signal_during_warmup_is_a_clear_error(hosts):
    arguments = format_command(COMMANDS["tx"], hosts)
    with start_latprobe(*arguments, "--warmup", "100000") as process:
        wait_until(lambda: count_sent_packets(hosts[0]) > STOP_AFTER_PACKETS, process)
        process.send_signal(signal.SIGINT)
        _, stderr = process.communicate(timeout=TIMEOUT_S)
    assert process.returncode == 1
    assert stderr == "latprobe: interrupted by SIGINT; there is no result: no packet was timed\n"
    assert not Path("run.parquet").exists()


def test_rx_fails_when_no_packet_arrives(hosts):
    run_in(hosts[1], "iptables -A INPUT -p udp -j DROP")
    result = latprobe("rx", "--netns", hosts[1].name, "--in", "left0", "--from", hosts[0].name)
    assert_refused(result, 1, f"no packet sent to {hosts[1].ipv4}", "firewall")
    assert count_sent_packets(hosts[0]) < 100  # 3 s at 50 ms each, not the default 5,000


def test_rx_keeps_its_results_when_packets_stop_arriving(hosts):
    with start_latprobe(*format_command(COMMANDS["rx"], hosts)) as process:
        wait_until(lambda: count_sent_packets(hosts[0]) > STOP_AFTER_PACKETS, process)
        run_in(hosts[1], "iptables -A INPUT -p udp -j DROP")
        run, _, stderr = finish_run(process, 1)
    assert run["partial"] is True
    assert run["packets"]["complete"] > STOP_AFTER_PACKETS / 2
    assert "arrived for 3 s" in stderr


def test_closed_terminal_keeps_a_watch(hosts):
    screen, terminal = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    # With a controlling terminal, the kernel itself sends SIGHUP.
    with start_watch(hosts[1], prefix=["setsid", "--ctty"], **streams) as process:
        os.close(terminal)
        send_datagrams(hosts[1], hosts[0], 25)
        os.close(screen)
        run, _, _ = finish_run(process, 0)
    assert run["notes"][0] == "Partial run: interrupted by SIGHUP."
    assert (run["partial"], run["packets"]["seen"]) == (True, 25)


def test_sighup_is_ignored_under_nohup(hosts):
    with start_watch(hosts[1], "-n", "1", prefix=["nohup"], stdin=subprocess.DEVNULL) as process:
        process.send_signal(signal.SIGHUP)
        wait_for_exports(process, 3)
        send_datagrams(hosts[1], hosts[0], 5)
        run, _, _ = finish_run(process, 0)
    assert run["partial"] is False


def test_watch_continues_without_its_prometheus_directory(hosts):
    with start_watch(hosts[1]) as process:
        Path("metrics").rename("moved")
        assert "cannot write metrics/file" in process.stderr.readline()
        send_datagrams(hosts[1], hosts[0], 25)
        process.send_signal(signal.SIGINT)
        run, stdout, _ = finish_run(process, 0)
    assert run["packets"]["seen"] == 25
    assert "The Prometheus file is out of date" in stdout


def test_watch_follows_a_recreated_interface(hosts):
    client, router, _ = hosts
    with start_watch(router) as process:
        send_datagrams(router, client, 10)
        run_in(router, "ip link delete left0")
        run_in(router, f"ip link add left0 up type veth peer right0 netns {client.name}")
        run_in(router, f"ip address add {router.ipv4}/24 dev left0")
        run_in(client, f"ip address add {client.ipv4}/24 dev right0")
        run_in(client, "ip link set right0 up")
        wait_until(lambda: "state UP" in run_in(router, "ip link show left0"), process)
        run_in(router, f"ping -c1 {client.ipv4}")
        wait_for_exports(process, 2)
        send_datagrams(router, client, 15)
        process.send_signal(signal.SIGINT)
        run, stdout, _ = finish_run(process, 0)
    assert run["packets"]["seen"] == 25
    assert "left0 was deleted and created again" in stdout


def test_watch_notes_a_deleted_interface_and_escapes_its_name(hosts):
    name = "a\x1bb"
    with Namespace(hosts[1].path) as namespace:
        namespace.configure(f"link add {name} up type veth peer peer0", "link set peer0 up")
        with start_watch(hosts[1], name=name) as process:
            namespace.configure("link delete peer0")
            wait_for_exports(process, 2)
            process.send_signal(signal.SIGINT)
            _, stdout, _ = finish_run(process, 0)
    assert r"a\x1bb was deleted" in stdout
    metrics = Path("metrics/file").read_text()
    assert "\x1b" not in metrics
    assert r'interface="a\\x1bb"' in metrics


def test_watch_prints_lost_events(hosts):
    sent_count = 200_000
    with start_watch(hosts[1]) as process:
        run_in(hosts[1], f"ping -c1 {hosts[0].ipv4}")
        process.send_signal(signal.SIGSTOP)
        send_datagrams(hosts[1], hosts[0], sent_count)
        process.send_signal(signal.SIGCONT)
        process.send_signal(signal.SIGINT)
        run, stdout, _ = finish_run(process, 0)
    packets = run["packets"]
    assert packets["seen"] < sent_count <= packets["seen"] + packets["lost_events"]
    assert f"{packets['lost_events']:,} events lost" in stdout


def interrupt_mmio(action):
    """Run in the guest: apply `action` while mmio sleeps between its after-idle reads."""
    import subprocess
    import time
    from pathlib import Path

    from latprobe.lab.guest.wiring import ip_batches

    argv = ["latprobe", "mmio", "eth1", "--idle-gap", "10000", "-o", "/run/mmio.parquet"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as process:
        # The second pattern's request is the one whose ioctl lasts: 1,000 gaps of 10 ms.
        ioctl_polls = 0
        while ioctl_polls < 100:
            assert process.poll() is None
            syscall = Path(f"/proc/{process.pid}/syscall").read_text()
            ioctl_polls += syscall.startswith("16 ")
            time.sleep(0.02)
        subprocess.run(action.format(pid=process.pid), shell=True, check=True)
        stdout = process.communicate()[0]
    # A link that goes down loses its IPv6 address and its neighbours.
    for command in (line for line in ip_batches()["router"] if "eth1" in line):
        subprocess.run(["ip", *command.replace(" add ", " replace ").split()], check=True)
    while Path("/sys/class/net/eth1/operstate").read_text() != "up\n":
        time.sleep(0.1)
    return process.returncode, stdout


@pytest.mark.parametrize("guest", ["6.12"], indirect=True)
@pytest.mark.parametrize(
    ("action", "expected_code"), [("kill -HUP {pid}", 0), ("ip link set eth1 down", 1)]
)
def test_mmio_keeps_the_reads_so_far(guest, action, expected_code):
    exit_code, stdout = guest.call(interrupt_mmio, action)
    run = guest.report("report", "/run/mmio.parquet")
    counts = {read["pattern"]: read["ns"]["n"] for read in run["reads"]}
    assert (exit_code, run["partial"]) == (expected_code, True)
    assert list(counts) == ["back-to-back", "after-idle"]
    assert 0 < counts["after-idle"] < counts["back-to-back"] == 1000
    assert "Register reads of eth1" in stdout
