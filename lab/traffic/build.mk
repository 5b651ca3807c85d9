NATIVE += $(OUT)/libtraffic.so
$(OUT)/libtraffic.so: lab/traffic/loops.c lab/traffic/nic_clock.c host/clock.h
