# QUICK=1 leaves out the ten million rows, and PUBLISH=1 rewrites the table in docs/moving-data.md.
.PHONY: bench-import
bench-import:
	@.ci/install-packages build test
	@$(MAKE) $(PARALLEL) tpctl
	@TP_BUILD=$(OUT) python3 bench/import.py $(if $(QUICK),--quick) $(if $(PUBLISH),--publish)
