# Installing, uninstalling, and the source archive.

INSTALL ?= install

# The Tcl package and the daemon find tpworker by their own place, so these two are not free.
packagedir = $(exec_prefix)/lib/tp
libexecdir = $(exec_prefix)/libexec
unitdir = $(prefix)/lib/systemd/system
pkgconfigdir = $(libdir)/pkgconfig

# Debian's tclsh looks here, under /usr and /usr/local.
tcltkdir = $(exec_prefix)/lib/tcltk

PUBLIC_HEADERS := server/core/tp.h server/core/tp_host.h client/tpclient.h client/db/tpdb.h
MANAGER_HEADERS := $(patsubst server/core/%,%,$(wildcard $(addprefix server/core/, \
	base/*.h os/os.h process/*.h log/log.h buffer/buffer.h lock/lock.h)))
MANUAL_PAGES := $(shell find server client tcl -name '*.[135n]')
man_path = $(mandir)/man$(subst .,,$(suffix $(1)))/$(notdir $(1))

DESCRIPTION_libtp := tpserver's transaction core, linked into a program
DESCRIPTION_libtpclient := Client library for tpserver
DESCRIPTION_libtpdb := The db(3) record interface on tpserver
PC_CFLAGS_libtp := -I$${includedir}/tp
PC_PRIVATE_libtpclient = $(SSL_LIBS)
PC_PRIVATE_libtpdb = $(SSL_LIBS) $(TCL_LIBS)

# Outside /usr, a program is told where the libraries are, so that it runs with no ldconfig.
RPATH := -Wl,-rpath,$${libdir}
define PKG_CONFIG_FILE
prefix=$(prefix)
libdir=$(libdir)
includedir=$(includedir)

Name: $(1)
Description: $(DESCRIPTION_$(1))
Version: $(VERSION)
Cflags: -I$${includedir} $(PC_CFLAGS_$(1))
Libs: -L$${libdir} $(if $(filter /usr,$(prefix)),,$(RPATH)) $(1:lib%=-l%) -pthread
Libs.private: $(PC_PRIVATE_$(1)) -lm
endef

# $(call COPY,mode,source,destination).  The empty line makes each use a command of its own.
define COPY
$(Q)$(INSTALL) -D -m $(1) $(2) '$(DESTDIR)$(3)'

endef

# An archive loses its intermediate code, which only this very compiler could read.
define INSTALL_LIBRARY
$(call COPY,644,$(OUT)/lib/$(1).a,$(libdir)/$(1).a)
$(Q)$(OBJCOPY) -R '.gnu.lto_*' -R '.gnu.debuglto_*' -R .llvm.lto '$(DESTDIR)$(libdir)/$(1).a'
$(call COPY,755,$(OUT)/lib/$(1).so.$(SOVERSION),$(libdir)/$(1).so.$(SOVERSION))
$(Q)ln -sf $(1).so.$(SOVERSION) '$(DESTDIR)$(libdir)/$(1).so'
$(Q)printf '%s\n' "$$PC_$(1)" | $(INSTALL) -D -m 644 /dev/stdin '$(DESTDIR)$(pkgconfigdir)/$(1).pc'

endef

.PHONY: install uninstall absolute-prefix
absolute-prefix:
	@case '$(prefix)' in /*) ;; *) echo 'prefix must be an absolute path' >&2; exit 2 ;; esac

$(foreach name,$(LIBRARIES),$(eval install: export PC_$(name) = $$(call PKG_CONFIG_FILE,$(name))))
install: absolute-prefix all
	$(foreach file,$(TPSERVER) $(TPCTL),$(call COPY,755,$(file),$(bindir)/$(notdir $(file))))
	$(call COPY,755,$(WORKER),$(libexecdir)/tpworker)
	$(foreach name,$(LIBRARIES),$(call INSTALL_LIBRARY,$(name)))
	$(foreach file,$(PACKAGE),$(call COPY,644,$(file),$(packagedir)/$(notdir $(file))))
	$(Q)$(INSTALL) -d '$(DESTDIR)$(tcltkdir)' && ln -sfn ../tp '$(DESTDIR)$(tcltkdir)/tp'
	$(foreach file,$(PUBLIC_HEADERS),$(call COPY,644,$(file),$(includedir)/$(notdir $(file))))
	$(foreach file,$(MANAGER_HEADERS),$(call COPY,644,server/core/$(file),$(includedir)/tp/$(file)))
	$(foreach file,$(MANUAL_PAGES),$(call COPY,644,$(file),$(call man_path,$(file))))
	$(Q)sed -e 's|@bindir@|$(bindir)|' -e 's|@sysconfdir@|$(sysconfdir)|' server/tpserver.service.in | \
		$(INSTALL) -D -m 644 /dev/stdin '$(DESTDIR)$(unitdir)/tpserver.service'
	@echo 'Installed under $(DESTDIR)$(prefix).'
	@$(if $(filter /usr /usr/local,$(exec_prefix)),:,echo 'For Tcl, set TCLLIBPATH=$(exec_prefix)/lib')

# $(call REMOVE,directory,names)
REMOVE = $(Q)$(RM) $(foreach name,$(2),'$(DESTDIR)$(1)/$(name)')

uninstall: absolute-prefix
	$(call REMOVE,$(bindir),tpserver tpctl)
	$(call REMOVE,$(libexecdir),tpworker)
	$(call REMOVE,$(libdir),$(foreach kind,a so so.$(SOVERSION),$(LIBRARIES:=.$(kind))))
	$(call REMOVE,$(pkgconfigdir),$(LIBRARIES:=.pc))
	$(call REMOVE,$(packagedir),$(notdir $(PACKAGE)))
	$(call REMOVE,$(tcltkdir),tp)
	$(call REMOVE,$(includedir),$(notdir $(PUBLIC_HEADERS)) $(addprefix tp/,$(MANAGER_HEADERS)))
	$(Q)$(RM) $(foreach file,$(MANUAL_PAGES),'$(DESTDIR)$(call man_path,$(file))')
	$(call REMOVE,$(unitdir),tpserver.service)
	$(Q)for dir in '$(DESTDIR)$(packagedir)' '$(DESTDIR)$(includedir)/tp'; do \
		test ! -d "$$dir" || find "$$dir" -type d -empty -delete; done

# ---- The source archive ----

DIST_NAME := tpserver-$(VERSION)
DIST_DIR ?= build
DIST_ARCHIVE = $(DIST_DIR)/$(DIST_NAME).tar.gz
DIST_FILES := Makefile configure.ac configure config.h.in $(wildcard README* LICENSE*) .ci \
	.clang-format .clang-tidy .gitignore bench client docs proto server tcl tests

.PHONY: dist distcheck
dist: configure
	@mkdir -p '$(DIST_DIR)'
	$(Q)tar --create --gzip --file '$(DIST_ARCHIVE)' --sort=name --owner=0 --group=0 \
		--numeric-owner --exclude=__pycache__ --exclude=node_modules --exclude='*~' \
		--transform='flags=r;s|^|$(DIST_NAME)/|' $(DIST_FILES)
	@echo 'Wrote $(DIST_ARCHIVE).'

# Build, test, install and uninstall from the archive alone, and see that nothing is left behind.
distcheck: dist venv
	work=$$(mktemp -d) && trap 'rm -rf "$$work"' EXIT && \
	tar --extract --file '$(DIST_ARCHIVE)' --directory "$$work" && \
	cd "$$work/$(DIST_NAME)" && find . -type f | sort >../unpacked && ./configure --quiet && \
	$(MAKE) $(PARALLEL) check VENV='$(abspath $(VENV))' && \
	$(MAKE) install DESTDIR="$$work/stage" && $(MAKE) uninstall DESTDIR="$$work/stage" && \
	! find "$$work/stage" ! -type d | grep . && \
	$(MAKE) distclean && find . -type f -not -path '*/__pycache__/*' | sort | diff ../unpacked -
	@echo '$(DIST_ARCHIVE) is ready.'
