NATIVE += $(OUT)/probes.bpf.o
$(OUT)/probes.bpf.o: tracer/bpf/probes.bpf.c $(wildcard tracer/bpf/*.h) \
	$(addprefix module/,events.h handlers.h trace_points.h)
