NATIVE += $(OUT)/libmachine.so
$(OUT)/libmachine.so: host/machine.c host/arch.h host/clock.h

NATIVE += $(OUT)/keeper
$(OUT)/keeper: host/keeper.c host/clock.h
	@mkdir -p $(OUT)
	$(CC) $(USER_FLAGS) $(CFLAGS) $(WARNINGS) -o $@ $<
