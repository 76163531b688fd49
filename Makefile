# tpserver.  docs/building.md describes the targets and variables.
#
# Sources are found by directory, so a new file needs no edit here.  A directory with rules of its
# own keeps them in rules.mk.  $(OUT) is laid out like an installed tree.

.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
.SECONDEXPANSION:
.SECONDARY:
MAKEFLAGS += --no-builtin-rules --no-print-directory

VERSION := $(shell sed -n 's/^.define TP_VERSION "\(.*\)"$$/\1/p' server/core/tp.h)
SOVERSION := $(firstword $(subst ., ,$(VERSION)))

# ---- Configuration ----

# These goals must work on a machine that cannot run configure yet.
UNCONFIGURED_GOALS := deps demo test test-asan test-tsan test-clients lint bench bench-% \
	fuzz fuzz-brief clean distclean venv
ifneq ($(filter-out $(UNCONFIGURED_GOALS),$(or $(MAKECMDGOALS),all)),)
include config.mk
endif
-include local.mk

configure: configure.ac
	@command -v autoconf >/dev/null || { echo 'autoconf is missing; "make deps" installs it' >&2; exit 1; }
	@autoconf --force && autoheader --force && rm -rf autom4te.cache configure~ config.h.in~

config.mk: configure .ci/make/config.mk.in
	@if test -x config.status; then ./config.status --quiet --recheck && ./config.status --quiet; \
	else ./configure --quiet; fi

# ---- Flags ----

VARIANT ?=
OUT := build$(if $(VARIANT),/$(VARIANT))

SANITIZE_asan := -fsanitize=address,undefined -fno-sanitize-recover=all
SANITIZE_tsan := -fsanitize=thread
SANITIZE := $(SANITIZE_$(VARIANT))
ifneq ($(SANITIZE),)
SANITIZE += -O1 -fno-omit-frame-pointer
override LTO := no
endif

# Objects hold machine code too, so that tests link quickly and the archives suit any compiler.
LTO_COMPILE := $(if $(filter yes,$(LTO)),-flto -ffat-lto-objects)

# Across files the compiler cannot see that an output is set whenever its call succeeds.
LTO_LINK := $(if $(filter yes,$(LTO)),-flto=auto -Wno-maybe-uninitialized)

WARNINGS := -Wall -Wextra -Wshadow -Wstrict-prototypes -Wvla $(if $(filter yes,$(WERROR)),-Werror)
LANGUAGE := -std=c11 -D_GNU_SOURCE -include config.h -pthread
CORE_INCLUDES := -Iserver/core
UPPER_INCLUDES = -I. -Iserver/core $(TCL_CFLAGS) $(EVENT_CFLAGS) $(SSL_CFLAGS) $(EDIT_CFLAGS) \
	$(JSON_CFLAGS)
INCLUDES = $(if $(filter server/core/%,$<),$(CORE_INCLUDES),$(UPPER_INCLUDES)) \
	$(if $(filter tcl/% server/script/%,$<),-DUSE_TCL_STUBS $(TCL_PRIVATE_CFLAGS))
ALL_CFLAGS = $(LANGUAGE) $(WARNINGS) -fPIC -fno-plt -fno-semantic-interposition $(CFLAGS) $(SANITIZE)

# Recipes for rules.mk too.  V=1 shows the commands.
Q := $(if $(V),,@)
ANNOUNCE = @mkdir -p $(@D) && echo '  $(1) $@' && $(RM) $@
define COMPILE
$(call ANNOUNCE,CC  )
$(Q)$(CC) $(INCLUDES) $(CPPFLAGS) $(ALL_CFLAGS) $(LTO_COMPILE) $(EXTRA_CFLAGS) -MMD -MP -c $< -o $@
endef
# $(call LINK,options and libraries): link the prerequisites.
define LINK
$(call ANNOUNCE,LINK)
$(Q)$(CC) $(ALL_CFLAGS) $(LDFLAGS) -o $@ $(filter %.o,$^) \
	-Wl,--as-needed,--start-group $(filter %.a,$^) -Wl,--end-group $(1) -lm
endef
define ARCHIVE
$(call ANNOUNCE,AR  )
$(Q)$(AR) qcsD $@ $(filter %.o,$^)
endef

# ---- Layers, lowest first ----

# $(call sources,directories): their C files, and those one level down.
sources = $(sort $(wildcard $(addsuffix /*.c,$(1)) $(addsuffix /*/*.c,$(1))))
objects = $(patsubst %.c,$(OUT)/obj/%.o,$(1))

CORE_SOURCES := $(call sources,server/core)
PROTO_SOURCES := $(call sources,proto)
CLIENT_SOURCES := $(wildcard client/*.c)
COMMANDS_SOURCES := $(call sources,server/commands)
PACKAGE_SOURCES := $(wildcard tcl/package.c)
FACE_SOURCES := $(filter-out $(PACKAGE_SOURCES),$(call sources,tcl))
SCRIPT_SOURCES := $(wildcard server/script/*.c)
NET_SOURCES := $(call sources,server/net)
LINK_SOURCES := $(call sources,client/link)
TRANSFER_SOURCES := $(call sources,client/transfer)
DB_SOURCES := $(call sources,client/db)
TPCTL_SOURCES := $(call sources,client/tpctl)
WORKER_SOURCES := $(call sources,server/script/worker)

# What a program links to use a layer: that layer's archive and all that it rests on.
CORE := $(OUT)/lib/libtp.a
CLIENT := $(OUT)/lib/libtpclient.a
PROTO := $(OUT)/obj/proto.a
COMMANDS := $(OUT)/obj/commands.a $(PROTO) $(CORE)
SCRIPT := $(OUT)/obj/script.a $(COMMANDS)
NET := $(OUT)/obj/net.a $(SCRIPT)
LINKS := $(OUT)/obj/link.a $(CLIENT) $(SCRIPT)
TRANSFER := $(OUT)/obj/transfer.a $(LINKS)
DB := $(OUT)/lib/libtpdb.a
SYSTEM_LIBS = $(EVENT_LIBS) $(EDIT_LIBS) $(JSON_LIBS) $(CSV_LIBS) $(TCL_LIBS) $(SSL_LIBS)

$(CORE): $(call objects,$(CORE_SOURCES))
$(CLIENT): $(call objects,$(CLIENT_SOURCES) $(PROTO_SOURCES))
$(PROTO): $(call objects,$(PROTO_SOURCES))
$(OUT)/obj/commands.a: $(call objects,$(COMMANDS_SOURCES))
$(OUT)/obj/script.a: $(call objects,$(SCRIPT_SOURCES) $(FACE_SOURCES))
$(OUT)/obj/net.a: $(call objects,$(NET_SOURCES))
$(OUT)/obj/link.a: $(call objects,$(LINK_SOURCES))
$(OUT)/obj/transfer.a: $(call objects,$(TRANSFER_SOURCES))
$(DB): $(call objects,$(DB_SOURCES) $(LINK_SOURCES) $(CLIENT_SOURCES) $(SCRIPT_SOURCES) \
	$(FACE_SOURCES) $(COMMANDS_SOURCES) $(PROTO_SOURCES) $(CORE_SOURCES))

$(OUT)/%.a:
	$(ARCHIVE)

$(OUT)/obj/%.o: %.c $(OUT)/obj/flags
	$(COMPILE)

# Rewritten only when the flags change, which then rebuilds everything.
FLAGS = $(CC) $(CPPFLAGS) $(ALL_CFLAGS) $(LTO_COMPILE) $(LDFLAGS)
$(OUT)/obj/flags: FORCE
	@mkdir -p $(@D) && echo '$(FLAGS)' | cmp -s - $@ || echo '$(FLAGS)' > $@

# ---- Products ----

# A sanitizer's runtime is in the program, so its symbols stay undefined in a library.
SHARED = -shared $(LTO_LINK) -Wl,-Bsymbolic-functions $(if $(SANITIZE),,-Wl,-z,defs)
SONAME = -Wl,-soname,$(@F)
HIDE_ARCHIVES := -Wl,--exclude-libs,ALL

TPSERVER := $(OUT)/bin/tpserver
TPCTL := $(OUT)/bin/tpctl
WORKER := $(if $(WORKER_SOURCES),$(OUT)/libexec/tpworker)
PACKAGE := $(OUT)/lib/tp/libtptcl.so $(OUT)/lib/tp/pkgIndex.tcl

$(TPSERVER): $(call objects,server/main.c) $(NET) | $(WORKER)
	$(call LINK,$(LTO_LINK) $(SYSTEM_LIBS))

$(TPCTL): $(call objects,$(TPCTL_SOURCES) $(PACKAGE_SOURCES)) $(TRANSFER) | $(WORKER)
	$(call LINK,$(LTO_LINK) $(SYSTEM_LIBS))

$(OUT)/libexec/tpworker: $(call objects,$(WORKER_SOURCES)) $(SCRIPT)
	$(call LINK,-fno-lto $(SYSTEM_LIBS))

$(OUT)/lib/libtp.so.$(SOVERSION): $(call objects,$(CORE_SOURCES))
	$(call LINK,$(SHARED) $(SONAME))

$(OUT)/lib/libtpclient.so.$(SOVERSION): $(call objects,$(CLIENT_SOURCES) $(PROTO_SOURCES))
	$(call LINK,$(SHARED) $(SONAME) $(SSL_LIBS))

$(OUT)/lib/libtpdb.so.$(SOVERSION): $(call objects,$(DB_SOURCES)) $(LINKS)
	$(call LINK,$(SHARED) -fno-lto $(SONAME) $(HIDE_ARCHIVES) $(TCL_LIBS) $(SSL_LIBS))

$(OUT)/lib/%.so: $(OUT)/lib/%.so.$(SOVERSION)
	$(Q)ln -sf $(<F) $@

$(OUT)/lib/tp/libtptcl.so: $(call objects,$(PACKAGE_SOURCES)) $(LINKS) | $(WORKER)
	$(call LINK,$(SHARED) $(HIDE_ARCHIVES) $(TCL_STUB_LIBS) $(SSL_LIBS))

$(OUT)/lib/tp/pkgIndex.tcl: server/core/tp.h
	$(call ANNOUNCE,GEN )
	$(Q)echo 'package ifneeded tp $(VERSION) [list load [file join $$dir libtptcl.so] Tp]' > $@

LIBRARIES := libtp libtpclient libtpdb
.PHONY: all FORCE $(LIBRARIES) tpserver tpctl package
all: $(LIBRARIES) tpserver tpctl package
$(LIBRARIES): $(OUT)/lib/$$@.a $(OUT)/lib/$$@.so
tpserver: $(TPSERVER)
tpctl: $(TPCTL)
package: $(PACKAGE)

# $(call layers_for,source): the archives that its includes call for.
LAYER_proto := $(PROTO)
LAYER_client := $(CLIENT)
LAYER_client/db := $(DB)
LAYER_client/link := $(LINKS)
LAYER_client/transfer := $(TRANSFER)
LAYER_server/commands := $(COMMANDS)
LAYER_server/script := $(SCRIPT)
LAYER_server/net := $(NET)
LAYER_tcl := $(SCRIPT)
included_dirs = $(shell sed -n 's|^.include "\(.*\)/[^/]*"$$|\1|p' $(1))
layers_for = $(foreach dir,$(call included_dirs,$(1)),$(LAYER_$(dir))) $(CORE)

.PHONY: clean distclean
clean:
	$(RM) -r $(filter-out build/venv,$(wildcard build/*))

distclean:
	$(RM) -r build config.mk config.h config.log config.status

include $(wildcard .ci/make/*.mk)
include $(sort $(shell find proto server client tcl tests bench -name rules.mk 2>/dev/null))
-include $(shell find $(OUT)/obj -name '*.d' 2>/dev/null)
