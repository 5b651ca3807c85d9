# Builds the user-space C and the BPF into $(OUT). Each folder lists its own in a build.mk:
#
#   NATIVE += $(OUT)/libname.so
#   $(OUT)/libname.so: folder/one.c folder/one.h
#   $(OUT)/libname.so: LDLIBS = -lsomething

OUT ?= host/built
CLANG ?= clang
CFLAGS ?= -O2 -g
WERROR ?= -Werror
WARNINGS = -Wall -Wextra -Wno-unused-parameter $(WERROR)
USER_FLAGS = -std=gnu23 -D_GNU_SOURCE -I. '-ffile-prefix-map=$(CURDIR)=.'
BPF_FLAGS = -O2 -g -target bpf -mcpu=v3 -I. -I/usr/include/$(shell $(CC) -print-multiarch) \
	'-ffile-prefix-map=$(CURDIR)=.'
FRAGMENTS := $(wildcard */build.mk */*/build.mk)

ifneq ($(shell test "$$($(CC) -dumpversion | cut -d. -f1)" -ge 16 && echo new),new)
$(error latprobe needs GCC 16 or later, and $(CC) is not. Name one with CC=)
endif

.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
include $(FRAGMENTS)

all: $(NATIVE)
$(NATIVE): $(MAKEFILE_LIST)

$(OUT)/%.so:
	@mkdir -p $(OUT)
	$(CC) $(USER_FLAGS) $(CFLAGS) $(WARNINGS) -fPIC -shared -o $@ $(filter %.c,$^) $(LDLIBS)

$(OUT)/%.bpf.o:
	@mkdir -p $(OUT)
	$(CLANG) $(BPF_FLAGS) $(WARNINGS) -c -o $@ $(filter %.bpf.c,$^)
	llvm-strip -g $@
