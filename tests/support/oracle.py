"""Instruction counts per stage, from single-stepping the exact guest with no probe attached.

The boundaries are written out here, not read from latprobe's tables, so that a wrong table shows.
Only the traffic generator is shared, since the kernel's path depends on the socket's options.
"""

import contextlib
import struct
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from statistics import median

from tests.support.debugger import Debugger, build_vm_args
from tests.support.guest import Guest

BACKENDS = ("module", "bpf")
_SAMPLE_COUNT = 3
_MAX_STEPS = 50_000  # between two boundaries, or two send calls
_MAX_HANDLER_STEPS = 30  # from irq_handler_entry to the handler
_MARKER = "__x64_sys_getsid"  # the workload calls it after its warm-up
_SEND = "libc:sendto"
_IDLE = "default_idle_call"
# QEMU flushes its translations at each step, in time proportional to the memory that held code.
_MEMORY_ARGS = ("--qemu-arg=-m", "--qemu-arg=512M")
_KERNEL_BASE = 1 << 63
_TRACEPOINT_KEY_OFFSET = 8  # in struct tracepoint, after `name`
_JUMP_ENTRY = struct.Struct("<iiq")  # code, target and key, each relative to its own address
_RETURN, _USER_MODE = "return to the caller", "return to user mode"


@dataclass(frozen=True)
class Case:
    """Each boundary is a stage and the site that begins it; `trace:` marks a tracepoint."""

    arguments: tuple[str, ...]
    boundaries: tuple[tuple[str | None, str], ...]
    interrupt_handler: str | None = None  # picks the interrupt, if the first site is any interrupt
    # Halting at a breakpoint advances the clock to the next timer, which changes the path through
    # IP's choice of an ID and through the scheduler. Stepping does not, so such a case is stepped
    # without a break, from the packet before the first sample.
    reads_clock: bool = False


_FORWARDING = (
    ("net_rx", "ip_rcv ip_list_rcv"),
    ("net_tx", "ip_output"),
    ("link_tx", "__dev_queue_xmit"),
)
CASES = {
    "tx": Case(
        ("tx", "--no-map", "--size", "128", "--rate", "0"),
        (
            ("syscall", _SEND),
            ("socket", "x64_sys_call"),  # an untraced call bypasses the sys_enter tracepoint
            ("copy", "sock_alloc_send_pskb"),
            ("headers", "__ip_make_skb"),
            ("netfilter_local", "__ip_local_out"),
            ("netfilter_post", "ip_output"),
            ("qdisc_enqueue", "ip_finish_output"),
            ("qdisc_dequeue", "trace:net_dev_queue"),
            ("driver", "trace:net_dev_start_xmit"),
            (None, "trace:net_dev_xmit"),
            (None, _RETURN),
        ),
        reads_clock=True,
    ),
    "route": Case(
        ("route", "--ping", "--no-map", "--no-mmio", "--size", "128", "--rate", "1000"),
        (("link_rx", "trace:irq_handler_entry"), *_FORWARDING, (None, "skb_clone_tx_timestamp")),
        interrupt_handler="e1000_intr_msix_rx",
    ),
    "route --private": Case(
        ("route", "--ping", "--private", "--no-map", "--size", "128", "--rate", "0"),
        (("link_rx", "trace:netif_rx"), *_FORWARDING, (None, "trace:netif_rx")),
    ),
    "rx": Case(
        ("rx", "--size", "128", "--rate", "0"),
        (
            ("softirq_wait", "trace:netif_rx"),
            ("driver_poll", "__napi_poll"),
            ("ip", "trace:netif_receive_skb"),
            ("netfilter", "ip_local_deliver"),
            ("transport", "udp_rcv"),
            ("socket_queue", "trace:sk_data_ready sock_def_readable"),
            ("wakeup", "trace:sched_waking"),
            ("copy", "trace:sched_switch"),
            (None, _USER_MODE),
        ),
        reads_clock=True,
    ),
}


@dataclass(frozen=True)
class Comparison:
    name: str  # a stage, or "call"
    expected: float
    reported: float

    @property
    def tolerance(self):
        return 0.01 * self.expected if self.name == "call" else max(0.02 * self.expected, 10)

    @property
    def is_within_target(self):
        return abs(self.reported - self.expected) <= self.tolerance


def _send_traffic(case_name, packet_count):
    """Runs in the guest: the packets of latprobe's own command, with no capture."""
    import contextlib
    import ipaddress
    import os

    from latprobe.host.netns import Namespace
    from latprobe.lab.network import chain
    from latprobe.lab.traffic.readers import reading
    from latprobe.lab.traffic.senders import Pinger, Sender
    from latprobe.lab.traffic.sockets import flow, ping_socket

    with contextlib.ExitStack() as stack:
        enter = stack.enter_context
        if case_name == "route":
            source, to = enter(Namespace.named("A")), os.environ["LATPROBE_ROUTE_TO"]
        else:
            hosts = enter(chain(3 if case_name == "route --private" else 2))
            source, to = hosts[0].namespace, hosts[-1].ipv4
        to = ipaddress.ip_address(to)
        if case_name.startswith("route"):
            rate = 1000 if case_name == "route" else 0
            sender = Pinger(enter(ping_socket(source, to)), to, 1, 128, rate, 0)
        else:
            sockets = enter(flow(source, hosts[-1].namespace, to, False, 128))
            sender = Sender(sockets.source, to, sockets.port, 128, 0, 0)
            if case_name == "tx":
                sender.empty_after_each(sockets.sink)
            else:
                sender.keep_step_with(enter(reading(sockets.sink, "blocking", 0, True)))
        sender.send(20)
        os.getsid(0)
        while packet_count > 0:  # each halt advances the clock, which ends a call early
            packet_count -= sender.send(packet_count).count


def _read_symbols(names):
    """Runs in the guest. Later requests fork from the same process, so libc does not move."""
    import ctypes
    import subprocess

    table = subprocess.run(
        ["grep", "-wF", *(f"-e{name}" for name in names), "/proc/kallsyms"],
        capture_output=True,
        text=True,
    ).stdout
    symbols = {line.split()[2]: int(line.split()[0], 16) for line in table.splitlines()}
    return symbols | {"libc:sendto": ctypes.cast(ctypes.CDLL(None).sendto, ctypes.c_void_p).value}


def _step_to(debugger, *addresses):
    """`addresses` may hold _USER_MODE, which stands for any address outside the kernel."""
    for _ in range(_MAX_STEPS):
        address = debugger.step()
        if address in addresses or (_USER_MODE in addresses and address < _KERNEL_BASE):
            return address
    raise AssertionError(f"none of {addresses} was reached in {_MAX_STEPS} steps")


class Oracle:
    def __init__(self, guest, socket_directory):
        self.guest = guest
        self._socket_directory = socket_directory
        self._counts = {}
        self._tracepoint_sites = None
        names = {_MARKER, _IDLE, "__start___jump_table", "__stop___jump_table"}
        for case in CASES.values():
            names |= {case.interrupt_handler} - {None}
            for _, site in case.boundaries:
                if site not in (_RETURN, _USER_MODE):
                    names |= set(site.replace("trace:", "__tracepoint_").split())
        self._symbols = guest.call(_read_symbols, sorted(names))

    def compare(self, case_name, backend):
        """Return a Comparison for each stage of the case, and for the call if it has one."""
        expected = self.count_instructions(case_name)
        report = self.guest.report(*CASES[case_name].arguments, "-n", 40, "--backend", backend)
        assert report["probes"]["backend"] == backend
        entries = {stage["name"]: stage for stage in report["stages"]} | {
            "call": report.get("call")
        }
        return [Comparison(name, expected[name], entries[name]["ns"]["p50"]) for name in expected]

    def count_instructions(self, case_name):
        """Return the median count of each stage, over a few packets."""
        if case_name not in self._counts:
            # The guest runs only during a request, so the workload and the debugger overlap.
            with ThreadPoolExecutor(1) as executor:
                samples = executor.submit(self._step_packets, CASES[case_name])
                self.guest.call(_send_traffic, case_name, 10 * _SAMPLE_COUNT)
            self._counts[case_name] = {
                name: median(sample[name] for sample in samples.result())
                for name in samples.result()[0]
            }
        return self._counts[case_name]

    def _step_packets(self, case):
        with contextlib.closing(Debugger(self._socket_directory)) as debugger:
            self._tracepoint_sites = self._tracepoint_sites or self._find_tracepoint_sites(debugger)
            debugger.run_to(self._symbols[_MARKER])
            debugger.run_to(self._symbols[_SEND])
            samples = [self._step_packet(debugger, case) for _ in range(_SAMPLE_COUNT - 1)]
            if samples[0] == samples[-1]:  # another sample could not move the median
                return samples[:1]
            return [*samples, self._step_packet(debugger, case)]

    def _step_packet(self, debugger, case):
        """Advance to the next send call, and return the counts of its packet."""
        (stage, first_site), *boundaries = case.boundaries
        advance_to = partial(_step_to, debugger) if case.reads_clock else debugger.run_to
        debugger.step()  # off the last breakpoint's address
        advance_to(self._symbols[_SEND])
        return_address = debugger.read_return_address()
        start = debugger.read_instruction_count()
        while first_site != _SEND:
            advance_to(*self._resolve(first_site))
            start = debugger.read_instruction_count()
            if not case.interrupt_handler or self._enters_handler(debugger, case.interrupt_handler):
                break
        first, counts = start, {}
        for next_stage, site in boundaries:
            addresses = [return_address] if site == _RETURN else self._resolve(site)
            # The interrupt may be for another frame, such as a router solicitation.
            idle = [self._symbols[_IDLE]] if case.interrupt_handler and not counts else []
            if _step_to(debugger, *addresses, *idle) in idle:
                return self._step_packet(debugger, case)
            end = debugger.read_instruction_count()
            if stage:
                counts[stage] = end - start
            if site == _RETURN:
                counts["call"] = end - first
            stage, start = next_stage, end
        return counts

    def _enters_handler(self, debugger, handler):
        return any(debugger.step() == self._symbols[handler] for _ in range(_MAX_HANDLER_STEPS))

    def _resolve(self, site):
        """Return the addresses of `site`. If a tracepoint exists, the names after it are unused."""
        if site == _USER_MODE:
            return {_USER_MODE}
        addresses = set()
        for name in site.split():
            if not name.startswith("trace:"):
                addresses.add(self._symbols[name])
            elif tracepoint := self._symbols.get(name.replace("trace:", "__tracepoint_")):
                return self._tracepoint_sites[tracepoint + _TRACEPOINT_KEY_OFFSET]
        return addresses

    def _find_tracepoint_sites(self, debugger):
        """A disabled tracepoint is a NOP, which the kernel's jump table lists by static key."""
        start, stop = (self._symbols[f"__{end}___jump_table"] for end in ("start", "stop"))
        sites = defaultdict(set)
        entries = _JUMP_ENTRY.iter_unpack(debugger.read_memory(start, stop - start))
        for index, (code, _, key) in enumerate(entries):
            entry = start + index * _JUMP_ENTRY.size
            sites[entry + 8 + (key & ~3)].add(entry + code)  # the low bits of `key` are flags
        return sites


@contextlib.contextmanager
def open_oracle(kernel):
    """Boot an exact guest of its own: stepping disturbs the clock that other tests rely on."""
    with (
        tempfile.TemporaryDirectory() as directory,
        Guest(kernel, exact=True, vm_args=[*build_vm_args(directory), *_MEMORY_ARGS]) as guest,
    ):
        yield Oracle(guest, directory)
