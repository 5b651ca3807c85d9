NATIVE += $(OUT)/libprogram_name.so
$(OUT)/libprogram_name.so: tracer/capture/program_name.c
$(OUT)/libprogram_name.so: LDLIBS = -lbpf
