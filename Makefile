# PROFILE=release   use the release build
# STACK_ENV=FILE    use the servers that FILE names, instead of starting the local stack
# DATA=DIR          the demo's data set, instead of a generated shop. `make bench` adds it to its workloads
# DEMO=OPTIONS      for the demo: --target sqlserver, --faults
export PROFILE ?= dev

STACK := python3 tests/stack/stack.py
TOOLS := target/stack/venv/bin
WITH_STACK := set -a && . "$(abspath $(or $(STACK_ENV),target/stack/env))" && set +a &&
SERVERS := $(if $(STACK_ENV),build tools,up)
CARGO_TEST := $(WITH_STACK) cargo test --workspace --profile $(PROFILE)
listed = $(shell grep -v '^\#' tests/it/$(1))

# The commit that users run today. tests/it/released upgrades from it.
RELEASED_COMMIT := b9ca57e
RELEASED := target/released/$(RELEASED_COMMIT)/tailrace

.PHONY: demo selftest test test-stack test-all golden test-real test-install test-dist dist test-snowflake soak bench bench-modes bench-promptness bench-sharing bench-age bench-databases bench-flushes release released lint build tools up down compose-up compose-down
.NOTPARALLEL:

demo: $(SERVERS)
	$(WITH_STACK) PYTHONPATH=tests/stack $(TOOLS)/python tests/demo/demo.py $(if $(DATA),--data "$(DATA)") $(DEMO)

selftest: $(SERVERS)
	$(WITH_STACK) PYTHONPATH=tests/stack $(TOOLS)/python tests/demo/selftest.py $(DEMO)

# The tests mostly wait for servers, so more run at once than there are cores.
test test-all test-real golden: export RUST_TEST_THREADS ?= 6

# The product's unit tests, and a few integration tests of every feature. TESTS=FILTER runs those tests instead.
test: $(SERVERS) released
	$(if $(TESTS),,$(CARGO_TEST) --lib)
	@echo "running $(or $(TESTS),the tests in tests/it/quick.txt)"
	@$(CARGO_TEST) --test it -- $(or $(TESTS),$(call listed,quick.txt))

# The stand-ins' own tests, and the takeover from the real Debezium.
test-stack: $(SERVERS)
	$(CARGO_TEST) --bins
	$(WITH_STACK) $(TOOLS)/pytest

# Adds the remaining cases of each feature, the faults and the clouds.
test-all: test test-stack
	@echo "running the other integration tests"
	@$(CARGO_TEST) --test it -- $(addprefix --skip ,$(call listed,quick.txt))

# Rewrites the files in tests/golden that no longer match.
golden: export UPDATE_GOLDEN = 1
golden: $(SERVERS)
	$(CARGO_TEST) --test it -- golden::

# The integration tests that a real SQL Server can run. SKIP=FILTERS leaves out more.
test-real: $(SERVERS) released
	$(CARGO_TEST) --test it -- $(addprefix --skip ,$(call listed,needs-sim.txt) $(SKIP)) $(TESTS)

# Installs outside the checkout, from a git URL and from the package, and runs the demo with each binary.
test-install: $(SERVERS)
	$(WITH_STACK) tests/install/run

# A tarball, a .deb and a wheel, in target/dist.
dist:
	cargo build --release --locked --bin tailrace
	rm -rf target/dist && packaging/build target/release/tailrace target/dist

# Installs each of those outside the checkout, and runs the demo with it. PROFILE=release packs what `make dist` does.
test-dist: $(SERVERS)
	$(WITH_STACK) tests/install/packages target/$(PROFILE:dev=debug)/tailrace

# The SNOWFLAKE_ variables name an account, which takes the emulator's place. TESTS=FILTER chooses some.
test-snowflake: up released
	@: $${SNOWFLAKE_URL:?} $${SNOWFLAKE_ACCOUNT:?} $${SNOWFLAKE_USER:?} $${SNOWFLAKE_PRIVATE_KEY_FILE:?}
	set -a && eval "$$(grep -v ^SNOWFLAKE_ target/stack/env)" && \
	cargo test --workspace --profile $(PROFILE) --test it -- --skip faults:: --skip generated:: --skip warehouse:: --skip golden:: $(TESTS)

# FAULTS=N and SEEDS=N set its length. TESTS=FILTER chooses some, such as generated::workloads.
soak: $(SERVERS)
	$(WITH_STACK) TAILRACE_SOAK_FAULTS=$(or $(FAULTS),1000) TAILRACE_SOAK_SEEDS=$(or $(SEEDS),100) \
	cargo test --workspace --profile $(PROFILE) --test it -- $(or $(TESTS),faults:: generated::) --nocapture

BENCH_PYTHON := $(WITH_STACK) PROFILE=release PYTHONPATH=tests/stack:tests/demo $(TOOLS)/python

# Side by side with Debezium. BENCH="--rows 100000 --only backlog" makes it shorter.
bench: release $(SERVERS)
	$(BENCH_PYTHON) benches/compare.py
	$(BENCH_PYTHON) benches/versus.py $(if $(DATA),--data "$(DATA)") $(BENCH)

# Every mode, and the sink. BENCH="--rows 100000 --only cdc" makes it shorter.
bench-modes: release $(SERVERS)
	$(BENCH_PYTHON) benches/bench.py $(BENCH)

# Start-up, lag and idle tables. BENCH="--only lag" makes it shorter.
bench-promptness: release $(SERVERS)
	$(BENCH_PYTHON) benches/promptness.py $(BENCH)

# How evenly 1, 2 and 4 processes share the tables, and how soon they take over.
bench-sharing: release $(SERVERS)
	$(BENCH_PYTHON) benches/sharing.py $(BENCH)

# Start-up after a million control events. BENCH="--events 100000" makes it shorter.
bench-age: release $(SERVERS)
	$(BENCH_PYTHON) benches/age.py $(BENCH)

# One source and one sink for 50 and 500 databases. BENCH="--databases 50" makes it shorter.
bench-databases: release $(SERVERS)
	$(BENCH_PYTHON) benches/databases.py $(BENCH)

# Flushes of many tables, and the sink's memory, under a model of Snowflake. BENCH="--only large" makes it shorter.
bench-flushes: release released $(SERVERS)
	$(BENCH_PYTHON) benches/flushes.py --against $(RELEASED) $(BENCH)

release:
	cargo build --release --bin tailrace --examples

released: $(RELEASED)

# With the present profiles it shares the compiled dependencies in target/. With a package name of its own, it overwrites
# no file of the present build.
$(RELEASED):
	@git cat-file -e '$(RELEASED_COMMIT)^{commit}' || { \
		echo "error: the upgrade test builds commit $(RELEASED_COMMIT), which is not here. Use a git clone, and if it is shallow, run: git fetch --unshallow" >&2; exit 1; }
	rm -rf $(@D) && mkdir -p $(@D)/source
	git archive $(RELEASED_COMMIT) | tar -x -C $(@D)/source
	git show $(RELEASED_COMMIT):Cargo.toml | sed 's/^name = "tailrace"$$/name = "tailrace-released"/; /^\[profile/,$$d' > $(@D)/source/Cargo.toml
	sed -n 's/^tailrace\./tailrace-released./; /^\[profile/,$$p' Cargo.toml >> $(@D)/source/Cargo.toml
	printf '\n[lib]\nname = "tailrace"\n' >> $(@D)/source/Cargo.toml
	cargo build --manifest-path $(@D)/source/Cargo.toml --target-dir target --workspace --bin tailrace-released --profile $(PROFILE)
	cp target/$(PROFILE:dev=debug)/tailrace-released $@
	rm -rf $(@D)/source

lint: tools
	cargo fmt --all --check
	cargo clippy --workspace --all-targets -- --deny warnings
	$(TOOLS)/ruff check
	$(TOOLS)/ruff format --check
	$(TOOLS)/mypy
	$(TOOLS)/python tests/lint/imports.py
	$(TOOLS)/python tests/lint/links.py
	$(TOOLS)/python tests/lint/quick.py
	$(TOOLS)/shellcheck .ci/run .ci/install-packages packaging/build tests/install/packages tests/install/run tests/tsql-check/run

build:
	@$(STACK) prerequisites
	cargo build --workspace --profile $(PROFILE)

tools:
	@$(STACK) tools

up: build
	@$(STACK) up

down:
	@$(STACK) down

compose-up:
	@$(STACK) --dir target/compose compose
	docker compose up --detach --wait
	@echo "now: make selftest test-real STACK_ENV=target/compose/env"

compose-down:
	docker compose down --volumes
