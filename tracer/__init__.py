"""function_graph, the light BPF probes, and readers of recorded traces."""
