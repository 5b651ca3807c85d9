NATIVE += $(OUT)/librtt.so
$(OUT)/librtt.so: $(addprefix lab/rtt/,exchange.c sockets.c echo.c request.h transport.h) \
	lab/bypass/checksum.h lab/bypass/packet.h host/clock.h
