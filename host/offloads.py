"""Reads an interface's offloads, and restores those that generic XDP turns off."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from latprobe.host import programs
from latprobe.host.guardian import undo
from latprobe.host.links import walk_device_stack
from latprobe.host.netns import Namespace

_RECEIVE_OFFLOADS = ("large-receive-offload", "rx-gro-hw")
# $1 is the interface and $2 the offload. ethtool also fails if the interface is gone, or if the
# request is recorded but inactive ("off [requested on]"), so check the result and not its status.
_RESTORE_SCRIPT = 'ethtool -K "$1" "$2" on; ! ethtool -k "$1" | grep -qx "$2: off"'


def get_offloads(name: str) -> dict[str, bool]:
    """Return the requested state of each offload that can be changed on interface `name`."""
    (listed,) = json.loads(programs.run(["ethtool", "--json", "-k", name]), strict=False)
    return {
        feature: state["requested"]
        for feature, state in listed.items()
        if feature != "ifname" and state["fixed"] is False
    }


@contextmanager
def preserve_receive_offloads(namespace: Namespace, name: str) -> Iterator[None]:
    """Restore LRO and hardware GRO on interface `name` and its lower devices, even after SIGKILL.

    Attaching a generic XDP program clears them, and detaching it does not set them again.
    """
    with ExitStack() as stack:
        # Cleanup runs in reverse. Upper devices go first: their LRO gates that of lower ones.
        for owner, device_name in reversed(list(walk_device_stack(namespace, name, stack))):
            with owner.entered():
                for offload in filter(get_offloads(device_name).get, _RECEIVE_OFFLOADS):
                    stack.enter_context(undo(_RESTORE_SCRIPT, device_name, offload))
        yield
