"""Stores, loads and replays the event logs in samples/.

A log is stored by field and type name, so it stays valid when the C layouts gain members.
"""

from pathlib import Path

import numpy as np

from latprobe.tracer.capture.correlator import Correlator
from latprobe.tracer.capture.layouts import get_dtype, get_enum

SAMPLES = Path(__file__).with_name("samples")
EVENT_TYPES = get_enum("event_type", "EVENT_")
EVENT_FLAGS = get_enum("event_flag", "FLAG_")
_EVENT_FIELDS = ("time", "key", "a", "b", "c", "type", "flags")
_ARRAYS = ("cpus", "sends", "reads", "config")


def save_log(path, log):
    columns = {name: log["events"][name] for name in _EVENT_FIELDS}
    arrays = {name: log[name] for name in _ARRAYS}
    np.savez_compressed(path, type_names=list(EVENT_TYPES), **columns, **arrays)


def load_log(path):
    with np.load(path) as stored:
        events = np.zeros(len(stored["cpus"]), get_dtype("event"))
        for name in _EVENT_FIELDS:
            events[name] = stored[name]
        events["type"] = [EVENT_TYPES[name] for name in stored["type_names"][stored["type"]]]
        log = {name: stored[name] for name in _ARRAYS}
    fields = set(log["config"].dtype.names) & set(get_dtype("correlator_config").names)
    config = {name: log["config"][name] for name in fields - {"weights"}}
    return log | {"events": events, "config": config}


def replay_events(config, events, cpus):
    """Return the rows of all packets, ended or in flight, and the correlator's counters."""
    with Correlator() as correlator:
        correlator.configure(**config)
        correlator.replay(events, cpus)
        correlator.flush(0)
        rows = [rows.copy() for rows in correlator.take_rows()]
        empty = np.empty(0, get_dtype("packet_row"))
        return np.concatenate([empty, *rows]), correlator.get_counters()


def has_type_between(events, first, last):
    return (events["type"] >= EVENT_TYPES[first]) & (events["type"] <= EVENT_TYPES[last])


def is_header(events):
    return has_type_between(events, "HEADER_START", "HEADER_END")
