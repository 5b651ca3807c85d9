"""Records samples/ in the guest: python -m tests.tracer.correlator.record_logs"""

from pathlib import Path

import numpy as np

from tests.support.guest import Guest
from tests.support.numbered import CASES, PROBE_OPTIONS
from tests.tracer.correlator.logs import (
    EVENT_FLAGS,
    SAMPLES,
    has_type_between,
    is_header,
    save_log,
)

PACKET_COUNT = 30
CASES_BY_PROBES = {
    "module": list(CASES),
    "tracepoints": ["firewall", "vxlan", "gro", "gso", "fragments", "another-cpu"],
}


def capture_in_guest(root, cases, count, options):
    import sys

    sys.path.insert(0, root)
    from tests.support.numbered import capture_cases

    return capture_cases(cases, count, logs_events=True, **options)


def remove_private_data(events):
    """Renumber kernel addresses, and clear task names and the bytes after each header."""
    for field in ("key", "b", "c"):
        events[field][has_type_between(events, "TASK_SWITCH", "TASK_SWITCH")] = 0
    is_local = events["flags"] & EVENT_FLAGS["HAS_IIF"] == 0
    has_origin = has_type_between(events, "QUEUED", "QUEUED")
    has_origin |= has_type_between(events, "DRIVER", "DRIVER")
    socket_masks = {
        "a": has_type_between(events, "TCP_SEGMENT", "MESSAGE_SENT"),
        "b": has_type_between(events, "LOCAL_OUT", "DEVICE"),
        "c": has_origin & is_local,
    }
    for masks in ({"key": ~is_header(events)}, socket_masks):
        addresses = np.concatenate([events[field][mask] for field, mask in masks.items()])
        known = np.unique(np.insert(addresses, 0, 0))
        for field, mask in masks.items():
            events[field][mask] = np.searchsorted(known, events[field][mask])
    raw = events.view(np.uint8).reshape(len(events), -1)
    for part, name in enumerate(("HEADER_START", "HEADER_END")):
        for index in np.flatnonzero(has_type_between(events, name, name)):
            raw[index, max(int(events["flags"][index]) - 28 * part, 0) : 28] = 0


def record_logs(guest, directory, cases_by_probes, count):
    root = str(Path(__file__).parents[3])
    for probes, cases in cases_by_probes.items():
        for case, log in guest.call(
            capture_in_guest, root, cases, count, PROBE_OPTIONS[probes]
        ).items():
            assert log["overrun_count"] == 0, (probes, case)
            remove_private_data(log["events"])
            save_log(directory / f"{case}.{probes}.npz", log)


if __name__ == "__main__":
    with Guest("6.12") as booted:
        record_logs(booted, SAMPLES, CASES_BY_PROBES, PACKET_COUNT)
