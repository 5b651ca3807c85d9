"""The guests that tests share. `-k 6.12` picks one kernel, and `-k "not 6.12"` the other."""

import pytest

from tests.support.guest import KERNELS, Guest

_GUEST_FIXTURES = ("guest", "exact_guest")


@pytest.fixture(scope="session", params=KERNELS)
def guest(request, tmp_path_factory):
    with Guest(request.param, folder=tmp_path_factory.getbasetemp()) as booted:
        yield booted


@pytest.fixture(scope="session", params=KERNELS)
def exact_guest(request, tmp_path_factory):
    with Guest(request.param, exact=True, folder=tmp_path_factory.getbasetemp()) as booted:
        yield booted


@pytest.fixture(autouse=True)
def _no_kernel_trouble(request):
    used = [request.getfixturevalue(n) for n in _GUEST_FIXTURES if n in request.fixturenames]
    yield
    for booted in used:
        if trouble := booted.new_trouble():
            pytest.fail(f"the guest's kernel complained:\n{trouble}", pytrace=False)


def _shared_guest(item):
    params = item.callspec.params if hasattr(item, "callspec") else {}
    return max((f"{name}-{params[name]}" for name in _GUEST_FIXTURES if name in params), default="")


def pytest_itemcollected(item):
    """Gives each guest's tests to one worker, and each file's other tests, which may share more."""
    item.add_marker(pytest.mark.xdist_group(_shared_guest(item) or item.path.stem))


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Puts the tests of each guest together, so that it boots once; the slow ones come first."""
    items.sort(key=_shared_guest, reverse=True)
