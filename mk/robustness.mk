# Bad input, in bulk. `make test` runs a short barrage.

FUZZ_SECONDS ?= 60
COMMANDS ?= 1000000
FUZZ_PROJECT = --manifest-path fuzz/Cargo.toml
CI_CHECKS += lint-fuzz

.PHONY: fuzz lint-fuzz barrage memcheck

# The fuzzed code has no `unsafe`, so it needs no sanitizer, and so no nightly compiler.
fuzz: toolchain ## Fuzz the argument parsers, the reply reader and the stored-state reader [FUZZ_SECONDS=60]
	@scripts/need g++
	@command -v cargo-fuzz >/dev/null || { echo 'installing cargo-fuzz with cargo'; cargo install --locked cargo-fuzz; }
	for target in $$(cargo fuzz list); do \
		cargo fuzz run --sanitizer none --debug-assertions --target-dir target/fuzz $$target -- -max_total_time=$(FUZZ_SECONDS) || exit; \
	done

lint-fuzz: toolchain
	@scripts/need g++
	cargo fmt $(FUZZ_PROJECT) --check
	cargo clippy $(FUZZ_PROJECT) --target-dir target/fuzz -- -D warnings

barrage: toolchain ## Send generated commands to a live server of each set-up [COMMANDS=1000000 SEED=1 SERVER=]
	COMMANDS=$(COMMANDS) $(WITH_SERVER) cargo test --test server -- --nocapture barrage::

memcheck: toolchain ## Run a short barrage, which takes every main path, with the server under valgrind [SERVER=]
	@scripts/need valgrind
	MEMCHECK=1 $(WITH_SERVER) cargo test --test server -- --nocapture barrage::on_a_plain_server
