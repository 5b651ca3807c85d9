"""Why a packet is incomplete, in the words of a report."""

# By `enum packet_status`, without the prefix
REASONS = {
    "IN_FLIGHT": "still queued or unread at the end",
    "EXPIRED": "did not move for 30 s",
    "LOST_EVENTS": "in flight when events were lost",
    "SKB_REUSED": "its skb was freed with no event",
    "CONSUMED": "consumed by the kernel before the end of the path",
    "XDP_REDIRECT": "redirected or transmitted by XDP",
    "SOCKET_CLOSED": "its socket was closed first",
    "READ_WITHOUT_CALL": "read outside a receive call, as by io_uring or splice",
    "SENT_NO_PACKET": "the send made no packet of its own, as with MSG_MORE",
}
MISSING_TIMESTAMP = "a timestamp is missing or out of order"
