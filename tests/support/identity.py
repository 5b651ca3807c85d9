"""Checks packet rows against the calls that sent and read the datagrams of support/numbered.py.

Every timestamp in a row must lie between the send and the read of the datagram whose number the
row has; the timestamps of a send or a read, inside that very call.
"""

from collections import Counter

import numpy as np

from latprobe.tracer.capture.layouts import get_enum
from latprobe.tracer.capture.rows import get_entry_ns, has_any_point, has_status

_NUMBER_OFFSET = 28  # after the IPv4 and UDP headers
# An interrupt, a poll or a read may have begun for an earlier packet.
_SHARED_POINTS = {"IRQ", "SCHEDULED", "POLL", "READING"}
_REQUIRED_POINTS = {
    "sent": {"CALL", "QUEUED", "DRIVER", "DRIVER_DONE"},
    "forwarded": {"RECEIVED", "QUEUED", "DRIVER", "POSTED"},
    "received": {"RECEIVED", "IN_SOCKET", "READING", "RETURNED"},
}


def get_times(row):
    """Return the row's timestamps in ns by point, in path order."""
    return {
        point: int(row["timestamps"]["ns"][index])
        for point, index in get_enum("point").items()
        if point != "POINT_COUNT" and int(row["points"]) >> index & 1
    }


def get_statuses(rows):
    names = list(get_enum("packet_status", "STATUS_"))
    return [names[status] for status in rows["status"]]


def split_by_hop(rows):
    rows = rows[np.argsort(get_entry_ns(rows), kind="stable")]
    is_send = has_any_point(rows, "CALL")
    return {
        "sent": rows[is_send],
        "forwarded": rows[~is_send & (rows["input_ports"] == 1)],
        "received": rows[~is_send & (rows["input_ports"] == 2)],
    }


def get_numbers(case, hop, rows, sends):
    """Return the number of the datagram of each row. `rows` are in the order of their entry."""
    numbers = rows["header"][:, _NUMBER_OFFSET:][:, :4].copy().view(">u4")[:, 0]
    # With GSO the number is in a page, and with GRO the header is the first merged datagram's.
    if case != "gso" and (case, hop) != ("gro", "forwarded"):
        return numbers.tolist()
    ordered = np.repeat(sends[:, 0], 2 if hop == "received" else 1)
    if len(rows) == len(ordered):
        return ordered.tolist()
    # Some rows are missing. A hop usually begins before the next send, in the sender's softirq.
    by_time = np.searchsorted(sends[:, 1], get_entry_ns(rows)) - 1
    return np.where((case == "gso") | has_any_point(rows, "GRO"), by_time, numbers).tolist()


def assert_none_joined(case, capture, rows):
    """Assert that each complete row has a whole path, of one datagram."""
    sends, reads_by_number = capture["sends"], {}
    for number, *call in capture["reads"].tolist():
        reads_by_number.setdefault(number, []).append(call)
    for hop, complete in split_by_hop(rows[has_status(rows, "COMPLETE")]).items():
        numbers = get_numbers(case, hop, complete, sends)
        for number, row in zip(numbers, complete, strict=True):
            times = get_times(row)
            _, called_ns, returned_ns = sends[number].tolist()
            reads = reads_by_number.get(number, [])
            message = f"{case}, {hop} {number}: {times}; send {sends[number]}; reads {reads}"
            assert _REQUIRED_POINTS[hop] <= times.keys(), message
            assert all(called_ns <= times[point] for point in times.keys() - _SHARED_POINTS), (
                message
            )
            path_ns = [ns for point, ns in times.items() if (hop, point) != ("sent", "RETURNED")]
            assert path_ns == sorted(path_ns), message
            if hop == "sent":
                assert times["CALL"] <= times.get("RETURNED", returned_ns) <= returned_ns, message
            if hop == "received":
                assert any(start <= times["RETURNED"] <= end for start, end in reads), message
            elif reads:
                assert times["DRIVER"] <= reads[0][1], message


def assert_all_accounted(case, capture, rows):
    """Assert that each datagram has exactly one row in each hop that it reached."""
    assert_none_joined(case, capture, rows)
    sent, read = capture["sends"][:, 0].tolist(), capture["reads"][:, 0].tolist()
    delivered = set(read)
    expected = {
        "sent": Counter((number, "COMPLETE") for number in sent),
        "forwarded": Counter((n, "COMPLETE" if n in delivered else "DROPPED") for n in sent),
        "received": Counter((number, "COMPLETE") for number in read),
    }
    assert has_any_point(split_by_hop(rows)["sent"], "RETURNED").all(), case
    for hop, hop_rows in split_by_hop(rows).items():
        numbers = get_numbers(case, hop, hop_rows, capture["sends"])
        actual = Counter(zip(numbers, get_statuses(hop_rows), strict=True))
        missing, extra = expected[hop] - actual, actual - expected[hop]
        assert not missing and not extra, f"{case}, {hop}: missing {missing}, extra {extra}"
