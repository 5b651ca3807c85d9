from tests.support.cli import assert_refused

STATE = "/sys/module/latprobe"


def is_loaded(guest):
    return guest.run(["test", "-e", STATE]).returncode == 0


def test_no_module_is_left_whenever_and_however_a_run_ends(guest):
    def end_runs():
        import os
        import signal
        import time

        from latprobe.module.measure import measure_nic

        def wait_for(condition):
            deadline = time.monotonic() + 30
            while not condition() and time.monotonic() < deadline:
                time.sleep(0.001)
            return condition()

        def is_loaded():
            return os.path.exists("/sys/module/latprobe")  # noqa: PTH110

        left = []
        for number, delay in [(signal.SIGKILL, 0), (signal.SIGKILL, 0.3), (signal.SIGINT, 0.3)]:
            if (child := os.fork()) == 0:
                try:
                    signal.signal(signal.SIGINT, signal.default_int_handler)
                    measure_nic("eth0", 1000, 1, idle_gap_us=10_000)
                finally:
                    os._exit(0)
            assert wait_for(is_loaded)
            time.sleep(delay)
            os.kill(child, number)
            os.waitpid(child, 0)
            left.append(not wait_for(lambda: not is_loaded()))
        return left

    assert guest.call(end_runs) == [False] * 3


def test_two_runs_at_once_both_finish_and_the_last_unloads(guest):
    def two_runs():
        import multiprocessing

        from latprobe.module.measure import measure_nic

        def run(count):
            assert measure_nic("eth0", count, 1).reads[0].ns.stats.n == count

        fork = multiprocessing.get_context("fork")
        runs = [fork.Process(target=run, args=(count,)) for count in (20, 400)]
        for process in runs:
            process.start()
        for process in runs:
            process.join()
        return [process.exitcode for process in runs]

    assert guest.call(two_runs) == [0, 0]
    assert not is_loaded(guest)


def test_a_module_that_someone_else_loaded_stays(guest):
    def measure():
        from latprobe.module.measure import measure_nic

        return measure_nic("eth0", 4, 1).device.driver

    guest.output('insmod "$LATPROBE_MODULE"')
    try:
        assert guest.call(measure) == "e1000e"
        assert is_loaded(guest)
    finally:
        guest.output("rmmod latprobe")


def test_an_installed_module_needs_no_headers(guest):
    def load():
        from latprobe.module.loader import loaded

        with loaded(), loaded():
            return open("/sys/module/latprobe/refcnt").read()  # noqa: PTH123

    unset = {"LATPROBE_MODULE": None}
    guest.output("mount -t tmpfs none /lib/modules && mkdir -p /lib/modules/$(uname -r)/updates")
    try:
        result = guest.latprobe("mmio", "eth0", env=unset)
        assert_refused(result, 3, "headers", "apt-get install linux-headers-6.1")
        guest.output(
            'cd /lib/modules/*/updates && xz -0 -C crc32 <"$LATPROBE_MODULE" >latprobe.ko.xz'
            " && depmod"
        )
        assert guest.call(load, env=unset) == "1\n"
    finally:
        guest.output("umount /lib/modules")
    assert not is_loaded(guest)
