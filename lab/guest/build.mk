NATIVE += $(OUT)/guest-relay
$(OUT)/guest-relay: lab/guest/relay.c
	@mkdir -p $(OUT)
	$(CC) $(USER_FLAGS) $(CFLAGS) $(WARNINGS) -o $@ $<
