"""`diff` compares each timeline with the same timeline, once."""

from copy import replace

from latprobe.timeline.compare import compare_runs
from latprobe.timeline.run import Run
from latprobe.timeline.series import Series
from latprobe.timeline.stages import Packets, Timeline
from latprobe.timeline.sweep import SweepPoint
from tests.support import runs
from tests.support.comparisons import get_verdicts

MEDIANS = {"received": 20_000, "sent": 1800, "forwarded": 900, "sent other": 500}


def create_timeline(name, count, factor=1):
    total = runs.stage("total", runs.durations(MEDIANS[name] * factor, count))
    return Timeline(name=name, packets=Packets(count, count, 0, 0), stages=[], total=total)


def create_run(command, main, timelines):
    return Run(
        command=command,
        machine=runs.MACHINE,
        settings={"path": main.name} if command == "report" else {},
        packets=main.packets,
        stages=main.stages,
        total=main.total,
        timelines=timelines,
    )


def create_watch_run(*timelines):
    return create_run("watch", max(timelines, key=lambda t: t.packets.seen), list(timelines))


def create_report_run(main, *others):
    return create_run("report", main, list(others))


def test_watch_runs_with_different_busiest_directions():
    a = create_watch_run(create_timeline("received", 900), create_timeline("sent", 100))
    b = create_watch_run(create_timeline("received", 100), create_timeline("sent", 900))
    assert get_verdicts(a, b) == {"received total": "within noise", "sent total": "within noise"}


def test_drops_of_the_busiest_direction_are_counted_once():
    received, sent = create_timeline("received", 100), create_timeline("sent", 500)
    dropping = replace(received, packets=Packets(1000, 100, 0, 0, dropped=900))
    a, b = create_watch_run(received, sent), create_watch_run(dropping, sent)
    assert compare_runs([a], [b]).changed_names == ["received dropped packets"]


def test_the_overflow_group_is_not_compared():
    sent = create_timeline("sent", 900)
    a, b = (create_watch_run(sent, create_timeline("sent other", 99, factor)) for factor in (1, 9))
    assert get_verdicts(a, b) == {"sent total": "within noise"}


def test_reports_with_different_main_paths():
    a = create_report_run(create_timeline("forwarded", 500), create_timeline("sent", 500))
    b = create_report_run(create_timeline("sent", 500, factor=3), create_timeline("received", 500))
    assert get_verdicts(a, b) == {
        "forwarded total": "only in A",
        "sent total": "slower",
        "received total": "only in B",
    }


def test_a_report_is_compared_with_a_live_run_on_the_same_path():
    sent, received = create_timeline("sent", 500), create_timeline("received", 500)
    report = create_report_run(sent, received)
    assert get_verdicts(report, create_run("tx", sent, None))["total"] == "within noise"
    expected = {"sent total": "only in A", "received total": "within noise"}
    assert get_verdicts(report, create_run("rx", received, None)) == expected
    assert get_verdicts(report, create_watch_run(received)) == expected


def test_traces_that_bound_a_stage_by_different_events_are_not_judged():
    a, b = (
        create_report_run(replace(timeline, total=replace(timeline.total, start=event)))
        for event, factor in (("net_dev_queue", 1), ("the send call's sys_enter", 3))
        for timeline in [create_timeline("sent", 500, factor)]
    )
    assert get_verdicts(a, b) == {"total": "different events"}


def create_ruleset_run(rule_count, medians_by_scenario):
    points = [
        SweepPoint(filter="nftables", rules=rules, path=path, flow=flow, ns=Series("ns", values))
        for (path, flow), median in medians_by_scenario.items()
        for rules in (0, rule_count)
        for values in [runs.durations(median if rules else 2000, 500)]
    ]
    return Run(command="filter", machine=runs.MACHINE, settings={"ruleset": "a.nft"}, sweep=points)


def test_versions_of_a_rule_set_are_compared_by_path_and_flow():
    a = create_ruleset_run(10, {("forward", "new"): 9000, ("forward", "established"): 3000})
    b = create_ruleset_run(900, {("forward", "established"): 3000, ("forward", "new"): 70_000})
    assert get_verdicts(a, b) == {
        "nftables, 0 rules, forward, new flow": "within noise",
        "nftables, rule set, forward, new flow": "slower",
        "nftables, 0 rules, forward, established flow": "within noise",
        "nftables, rule set, forward, established flow": "within noise",
    }
