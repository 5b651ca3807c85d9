NATIVE += $(OUT)/libcorrelator.so $(OUT)/types.bpf.o
CORRELATOR := $(filter-out %.bpf.c,$(wildcard tracer/correlator/*.[ch])) \
	module/events.h module/trace_points.h host/arch.h host/clock.h

$(OUT)/libcorrelator.so: $(CORRELATOR)
$(OUT)/libcorrelator.so: LDLIBS = -flto=auto -fvisibility=hidden
$(OUT)/types.bpf.o: tracer/correlator/types.bpf.c tracer/correlator/types.h module/events.h module/abi.h
