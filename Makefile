BIN := .venv/bin
# Containers need root. Where there is no Docker, there is no reason to ask for it.
AS_ROOT := $(shell [ "$$(id -u)" != 0 ] && [ "$$(uname)" = Linux ] && command -v docker >/dev/null \
	&& command -v sudo >/dev/null && echo sudo env PYTHONDONTWRITEBYTECODE=1 CI=$$CI)

.PHONY: demo test lint setup

demo: setup
	@if findings=$$($(AS_ROOT) $(BIN)/testbed doctor); then \
		$(AS_ROOT) $(BIN)/testbed run demo; \
	else \
		$(BIN)/testbed run demo --simulate && \
		printf '\n%s\n%s\n' "That run was SIMULATED. For real containers, mend each FAIL:" "$$findings"; \
	fi

test:
	@sh scripts/setup.sh --tests
	$(AS_ROOT) $(BIN)/pytest

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

setup:
	@sh scripts/setup.sh

# The container tests on a stock kernel, with cgroup v2 and netem.
.PHONY: test-vm
test-vm:
	sh scripts/test-vm.sh
