NATIVE += $(OUT)/libtracetext.so $(OUT)/libtracedat.so
TRACE_TALLY = $(CALL_ACCOUNTING) $(CORRELATOR) \
	$(addprefix tracer/recorded/,tally.c tally.h records.c records.h translate.c)

$(OUT)/libtracetext.so: $(TRACE_TALLY) \
	$(addprefix tracer/recorded/,text.c text.h span.h graph_line.c event_line.c)
$(OUT)/libtracetext.so: LDLIBS = -flto=auto -fvisibility=hidden

$(OUT)/libtracedat.so: $(TRACE_TALLY) \
	$(addprefix tracer/recorded/,tracedat.c headers.c headers.h pages.c pages.h places.c)
$(OUT)/libtracedat.so: LDLIBS = -flto=auto -fvisibility=hidden \
	$(patsubst -I%,-isystem %,$(shell pkg-config --cflags --libs libtracecmd libtraceevent libzstd))
