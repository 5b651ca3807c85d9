"""Round trips over each way of reaching the NIC, and the far end that answers them."""
