"""function_graph: the accounting of calls, and the live map of a packet path."""
