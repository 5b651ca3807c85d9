NATIVE += $(OUT)/libflows.so
$(OUT)/libflows.so: lab/firewall/flows.c host/clock.h
