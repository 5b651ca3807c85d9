NATIVE += $(OUT)/libbypass.so $(OUT)/redirect.bpf.o
$(OUT)/libbypass.so: $(addprefix lab/bypass/,packet.c endpoint.c xsk.c vfio.c e1000e.c) \
	$(wildcard lab/bypass/*.h) lab/rtt/transport.h host/arch.h host/clock.h
$(OUT)/libbypass.so: LDLIBS = -lxdp -lbpf
$(OUT)/redirect.bpf.o: lab/bypass/redirect.bpf.c lab/bypass/redirect.h
