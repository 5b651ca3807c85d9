from tests.support.cli import assert_refused

STEPS = ["interrupt_delivery", "status_read", "head_read", "descriptor_load", "buffer_load"]


def test_each_read_costs_its_one_instruction_on_the_exact_clock(exact_guest):
    run = exact_guest.report("mmio", "eth0", "-n", 40)
    assert run["machine"]["tsc_hz"] == 10**9
    assert len(run["reads"]) == 5
    for read in run["reads"]:
        assert (read["ns"]["n"], read["ns"]["min"], read["ns"]["max"]) == (40, 1, 1)
        assert read["raw_ns"]["p50"] > 1
    assert [(step["name"], step["ns"]["p50"]) for step in run["isr"]] == list(
        zip(STEPS, [0.5, 1, 1, 1, 1], strict=True)
    )
    (device,) = run["devices"]
    assert device["budget"]["ns"]["p50"] == device["warm_budget"]["ns"]["p50"] == 4.5
    assert device["reads_overlap"] is False
    assert (device["interrupt_mode"], device["reads_per_interrupt"]) == ("MSI-X", 0)
    assert run["nics"][0]["interrupt_mode"] == "MSI-X"


def test_the_report_fits_80_columns(guest):
    result = guest.latprobe("mmio", "eth1", "-n", 3, "--per-cpu", env={"COLUMNS": 80})
    assert result.returncode == 0, result.stderr
    assert max(map(len, result.stdout.splitlines())) <= 80
    text = " ".join(result.stdout.split())
    for words in ("Emulated", "after-idle", "e100 with INTx really makes 3 reads", "each CPU"):
        assert words in text


def test_a_ping_beside_it_loses_nothing(guest):
    def ping_through_both_nics():
        import os
        import subprocess
        import time

        from latprobe.module.loader import loaded
        from latprobe.module.measure import measure_nic

        target = os.environ["LATPROBE_ROUTE_TO"]
        argv = ["ip", "netns", "exec", "A", "ping", "-D", "-i0.01", target]
        with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as ping, loaded():
            lines = [ping.stdout.readline(), ping.stdout.readline()][1:]
            for iface in ("eth0", "eth1"):
                measure_nic(iface, 5000, 1, idle_gap_us=10)
            end = time.time()
            while float(lines[-1][1:].split("]")[0]) < end + 0.05:
                lines.append(ping.stdout.readline())
            ping.kill()
        return [int(line.split("icmp_seq=")[1].split()[0]) for line in lines if "ttl=" in line]

    answered = guest.call(ping_through_both_nics)
    assert len(answered) > 10
    assert answered == list(range(1, len(answered) + 1))


def test_ctrl_z_loses_no_sample(guest):
    def stopped_and_continued():
        import os
        import signal
        import time

        from latprobe.module.measure import measure_nic

        parent = os.getpid()
        if (child := os.fork()) == 0:
            while True:
                for number in (signal.SIGSTOP, signal.SIGCONT):
                    os.kill(parent, number)
                    time.sleep(0.01 if number == signal.SIGSTOP else 0.05)
        try:
            return [read.raw_ns.rows().min() for read in measure_nic("eth0", 200, 1).reads]
        finally:
            os.kill(child, signal.SIGKILL)

    assert min(guest.call(stopped_and_continued)) > 0


def test_a_user_who_is_not_root_is_told_so(guest):
    def as_nobody():
        import os

        from latprobe.cli.main import main
        from latprobe.module.target import find_target

        find_target("eth0")  # while the files are still readable
        __import__("latprobe.cli.commands.mmio")
        __import__("latprobe.module.measure")
        __import__("latprobe.topology.live")
        os.sys.modules[main.__module__].latprobe.list_commands = lambda context: ["mmio"]
        os.sys.argv = ["latprobe", "mmio", "eth0"]
        os.setuid(65534)
        main()

    assert_refused(guest.python(as_nobody), 3, "needs root", "sudo")
