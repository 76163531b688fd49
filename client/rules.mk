$(OUT)/lib/libtpclient.so.$(SOVERSION): client/exports.map
$(OUT)/lib/libtpclient.so.$(SOVERSION): private LDFLAGS += -Wl,--version-script=client/exports.map
