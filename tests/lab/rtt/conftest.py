from tests.lab.rtt.pair import pair  # noqa: F401
