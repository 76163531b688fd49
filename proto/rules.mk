# Rewrite the last section of docs/protocol.md from the table of commands.
.PHONY: protocol-docs
protocol-docs: $(OUT)/tests/command_reference
	sed '/^## Command reference$$/,$$d' docs/protocol.md > $(OUT)/protocol.md
	$< >> $(OUT)/protocol.md
	cp $(OUT)/protocol.md docs/protocol.md
