from latprobe.timeline.paths import FORWARDED, POINT_TEXT, RECEIVED, SENT, XDP_POINTS


def test_the_stages_have_the_names_that_scripts_rely_on():
    assert list(FORWARDED.stages) == ["link_rx", "net_rx", "net_tx", "link_tx", "dma_tx"]
    assert list(SENT.stages) == [
        *("syscall", "socket", "copy", "headers", "netfilter_local", "ipsec", "netfilter_post"),
        *("qdisc_enqueue", "qdisc_dequeue", "driver"),
    ]


def test_a_missing_boundary_joins_the_stages_on_either_side():
    seen = SENT.seen_through(set(SENT.points) - {"LOCAL_OUT"})
    assert seen.stages["headers+netfilter_local"] == ["HEADERS"]
    assert len(seen.stages) == len(SENT.stages) - 1


def test_tracepoints_stand_in_for_the_routers_boundaries():
    seen = FORWARDED.seen_through({"BACKLOG", "RECEIVED", "QUEUED", "DRIVER", "POSTED"})
    assert seen.stages == {
        "link_rx": ["BACKLOG"],
        "net_rx+net_tx": ["RECEIVED"],
        "link_tx": ["QUEUED", "DRIVER"],
    }


def test_an_xdp_program_that_cannot_be_probed_is_named_in_the_stage_around_it():
    native = RECEIVED.without(["GENERIC_XDP", "GENERIC_XDP_DONE"])
    assert "driver_poll+xdp" in native.seen_through(set(native.points) - set(XDP_POINTS)).stages


def test_every_point_has_words():
    assert {*FORWARDED.points, *SENT.points, *RECEIVED.points} <= set(POINT_TEXT)
