# The call accounting, which each reader of tracer/recorded links in.
CALL_ACCOUNTING := $(wildcard tracer/graph/*.[ch])
