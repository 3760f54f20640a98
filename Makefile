# `make run` and `make test` do all their own set-up. README.md has the rest.

MODEL ?= ibm-granite/granite-3.1-1b-a400m-instruct
# For `make run`; by default half the size of the model's pack.
BUDGET ?=

export GOTOOLCHAIN := go1.27.3
SYSTEM := $(shell uname -s)
ifeq ($(SYSTEM),Darwin)
export MACOSX_DEPLOYMENT_TARGET ?= 14.0
DISPLAY_PRESENT := $(if $(SSH_CONNECTION),,yes)
else
DISPLAY_PRESENT := $(DISPLAY)$(WAYLAND_DISPLAY)
endif

TOOLS := build/tools
CHECKPOINTS := build/work/checkpoints
TAGS := webkit2_41,realmodels
SCRIPTS := .ci/run build/first-run build/system-packages build/checks/zig-cc build/mlx/setup build/tokenizer/build \
	build/icons/render $(addprefix build/window/,smoke bench desktop.sh) \
	$(addprefix build/package/,check common install linux macos make)
PYTHON_FILES = $(shell git ls-files '*.py')
PYTHON_TESTS := build/checks/api build/checks/remote

.NOTPARALLEL:
.PHONY: run build command window compilers native package install uninstall
.PHONY: test test-api test-remote test-neon test-browser test-window test-package lint clean
.PHONY: bench bench-api bench-app bench-guard bench-large bench-prefix bench-remote bench-split bench-programs

run: command $(if $(DISPLAY_PRESENT),window)
	@build/first-run $(if $(DISPLAY_PRESENT),window,terminal) "$(MODEL)" "$(BUDGET)"

# Building

build: command window

command: native
	go build -o build/bin/sluice ./app/cli

window: compilers frontend/dist/index.html
	@build/system-packages window
	go build -tags desktop,production,webkit2_41 -o build/bin/sluice-app ./app
	go build -o build/bin/sluice-tray ./app/tray

package: build
	build/package/make

install: package
	build/package/install

uninstall:
	build/package/install --remove

compilers:
	@build/system-packages compilers

native: compilers build/native/lib/libtokenizers.a
	@build/mlx/setup

build/native/lib/libtokenizers.a: $(wildcard build/tokenizer/*)
	build/tokenizer/build

frontend/node_modules/.package-lock.json: frontend/package-lock.json
	@build/system-packages frontend
	cd frontend && npm ci

frontend/dist/index.html: frontend/node_modules/.package-lock.json \
		$(shell find frontend -type f -not -path '*/node_modules/*' -not -path '*/dist/*')
	cd frontend && npm run build

# A Python environment for each list of requirements: $(TOOLS)/NAME/ready comes from build/NAME.txt.
$(TOOLS)/%/ready: build/%.txt
	python3 -m venv --clear $(@D)
	CMAKE_ARGS="-DGGML_NATIVE=ON -DGGML_METAL=OFF -DLLAVA_BUILD=OFF" $(@D)/bin/pip install --quiet -r $<
	touch $@

$(CHECKPOINTS)/ready: build/checks/checkpoints.py $(TOOLS)/checks/mlx-lm/ready
	$(TOOLS)/checks/mlx-lm/bin/python $< $(@D)
	touch $@

# Checking

test: build $(CHECKPOINTS)/ready test-api test-remote test-browser test-package
	@build/system-packages processes
	go test -tags $(TAGS) -timeout 30m ./...
	cd frontend && npm test
ifeq ($(SYSTEM),Linux)
test: test-window $(if $(filter x86_64,$(shell uname -m)),test-neon)
endif

test-api: command $(CHECKPOINTS)/ready $(TOOLS)/checks/api/ready
	$(TOOLS)/checks/api/bin/python -B -m pytest build/checks/api $(PYTEST_FLAGS) \
		--sluice=build/bin/sluice --checkpoint=$(CHECKPOINTS)/granite --basetemp=build/work/test-api

test-remote: command $(CHECKPOINTS)/ready $(TOOLS)/checks/remote/ready $(TOOLS)/rclone
	@build/system-packages web-server
	$(TOOLS)/checks/remote/bin/python -B -m pytest build/checks/remote $(PYTEST_FLAGS) --rclone=$(TOOLS)/rclone \
		--sluice=build/bin/sluice --checkpoint=$(CHECKPOINTS)/granite --basetemp=build/work/test-remote

test-neon:
	@build/system-packages emulator
	SLUICE_TEST_KERNELS=neon CGO_ENABLED=1 GOARCH=arm64 CC=aarch64-linux-gnu-gcc \
		go test -exec "qemu-aarch64 -cpu max -L /usr/aarch64-linux-gnu" ./engine/cpu

test-browser: build $(CHECKPOINTS)/ready
	@build/system-packages browser
	cd frontend && npm run test:browser

test-package: package
	@build/system-packages tracer
	build/package/check

test-window: build
	@build/system-packages display
	build/window/smoke build/bin

# Debian's is too old to serve S3.
$(TOOLS)/rclone:
	GOBIN="$(CURDIR)/$(TOOLS)" CGO_ENABLED=0 go install github.com/rclone/rclone@v1.76.1

$(TOOLS)/golangci-lint:
	GOBIN="$(CURDIR)/$(TOOLS)" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0

$(TOOLS)/actionlint:
	GOBIN="$(CURDIR)/$(TOOLS)" go install github.com/rhysd/actionlint/cmd/actionlint@v1.7.12

# Only a Mac has Cocoa's headers. So for darwin the window is vetted without cgo, and the tray, which needs it, not at all.
lint: build $(TOOLS)/golangci-lint $(TOOLS)/actionlint $(TOOLS)/checks/linters/ready
	@build/system-packages linters
	$(TOOLS)/golangci-lint run ./...
	go vet -tags $(TAGS) ./...
	GOOS=darwin GOARCH=arm64 CGO_ENABLED=0 go vet ./app
	GOOS=darwin GOARCH=arm64 CGO_ENABLED=1 CC="'$(CURDIR)/build/checks/zig-cc'" \
		go vet -tags $(TAGS) $$(go list ./... | grep -vx -e sluice/app -e sluice/app/tray)
	cd frontend && npm run lint && npm run typecheck
	$(TOOLS)/checks/linters/bin/ruff check --no-cache --line-length 120 $(PYTHON_FILES)
	for file in $(filter-out $(PYTHON_TESTS:=/%),$(PYTHON_FILES)); do \
		$(TOOLS)/checks/linters/bin/mypy --strict --ignore-missing-imports --cache-dir build/work/mypy $$file || exit; done
	shellcheck --external-sources $(SCRIPTS)
	$(TOOLS)/actionlint

bench-programs: command
	go build -o build/work/bench/ ./build/bench/divergence ./build/bench/requests

# IK_BENCH adds ik_llama.cpp as a peer: the path of a llama-bench that you built from it.
bench: bench-programs $(CHECKPOINTS)/ready $(TOOLS)/bench/peer/ready
	$(TOOLS)/bench/peer/bin/python -B build/bench/cpu.py build/bin/sluice $(CHECKPOINTS)/granite build/work/bench \
		$(if $(IK_BENCH),--ik-bench "$(IK_BENCH)") $(BENCH_FLAGS)

bench-api: bench-programs $(CHECKPOINTS)/ready $(TOOLS)/bench/api/ready
	$(TOOLS)/bench/api/bin/python -B build/bench/api.py build/bin/sluice $(CHECKPOINTS)/granite build/work/bench $(BENCH_FLAGS)

bench-app: build $(CHECKPOINTS)/ready
	@build/system-packages browser
	go test -run NONE -bench . ./history
	cd frontend && npm run bench
ifeq ($(SYSTEM),Linux)
	@build/system-packages display
	build/window/bench build/bin $(CHECKPOINTS)/granite
endif

bench-guard: command $(CHECKPOINTS)/ready
	python3 -B build/bench/guard.py build/bin/sluice $(CHECKPOINTS)/granite build/work/bench $(BENCH_FLAGS)

bench-prefix: bench-programs $(CHECKPOINTS)/ready
	python3 -B build/bench/prefix.py build/bin/sluice $(CHECKPOINTS)/granite build/work/bench $(BENCH_FLAGS)

bench-remote: command $(CHECKPOINTS)/ready
ifeq ($(SYSTEM),Linux)
	@build/system-packages network
endif
	python3 -B build/bench/remote.py build/bin/sluice $(CHECKPOINTS)/granite build/work/bench $(BENCH_FLAGS)

bench-split: command $(CHECKPOINTS)/ready
	python3 -B build/bench/split.py build/bin/sluice $(CHECKPOINTS)/granite build/work/bench $(BENCH_FLAGS)

bench-large: bench-programs $(TOOLS)/checks/mlx-lm/ready
	$(TOOLS)/checks/mlx-lm/bin/python -B build/bench/large.py build/bin/sluice build/work/bench $(BENCH_FLAGS)

clean:
	rm -rf build/bin build/native build/tools build/work frontend/dist frontend/node_modules
