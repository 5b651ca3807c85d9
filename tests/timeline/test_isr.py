from latprobe.timeline.isr import budget
from latprobe.timeline.series import Series
from latprobe.timeline.stages import Stage


def steps(**values):
    return [Stage(name=name, ns=Series.of(name, ns)) for name, ns in values.items()]


def test_the_published_inputs_give_the_published_budget():
    path, total = budget("nic", steps(status=[2200], head=[2200], descriptor=[75], buffer=[75]))
    assert [(step.basis, step.ns.stats.p50) for step in path] == [
        ("modelled", 1100),
        ("measured", 2200),
        ("measured", 2200),
        ("measured", 75),
        ("measured", 75),
    ]
    assert (total.basis, total.ns.stats.p50) == ("modelled", 5650)


def test_each_replay_is_summed_on_its_own():
    _, total = budget("nic", steps(status=[100, 900], head=[900, 100]))
    assert total.ns.rows().tolist() == [1050, 1450]
