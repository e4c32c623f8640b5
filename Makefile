# `make help` lists the targets. Each installs what it needs and says so.
# A file under mk/ may add targets; a comment after `##` puts one in the list.

# A release by name (redis-7.4, valkey-9.1) or the path of a binary. Empty is redis-server on PATH.
SERVER ?=
SERVERS ?= redis-6.2 redis-7.0 redis-7.2 redis-7.4 redis-8.8 valkey-9.1
# The oldest and the newest release of each line that conda-forge or Debian has.
RELEASES ?= redis-6.2.5 redis-6.2 redis-7.0.0 redis-7.0 redis-7.2.0 redis-7.2 redis-7.4.0 redis-7.4 \
	redis@trixie redis@sid redis-8.6.0 redis@experimental redis-8.8 \
	valkey@bookworm-backports valkey@trixie valkey-9.0 valkey-9.1 valkey@sid
PORT ?= 6379

LIBRARY := $(abspath $(or $(CARGO_TARGET_DIR),target))/release/libsafestream.so
# Prefixes for a command that uses testkit: with the library that cargo builds for it, or with the release one.
WITH_SERVER = scripts/with-server '$(SERVER)'
WITH_RELEASE = SAFESTREAM_MODULE='$(LIBRARY)' $(WITH_SERVER)

.PHONY: build library toolchain demo run test test-matrix test-releases lint help

# Two builds, so that the program turns on no feature in the library's dependencies.
build: library ## Build libsafestream.so and the safestream program in target/release (the default)
	cargo build --release --package safestream-cli

library: toolchain
	cargo build --release --package safestream

toolchain:
	@scripts/need build

demo: library ## Watch a message outlive its worker, a breaker in an outage, then DEL stall a server, and three ways that do not [PENDING=3000000 SERVER=]
	@$(WITH_RELEASE) cargo run --quiet --package testkit --bin demo

run: library ## Run a server with the module and the example config [PORT=6379 SERVER=]
	@scripts/run '$(PORT)' '$(SERVER)'

test: toolchain ## Run all tests, against a real server [TESTS=name SERVER=]
	@scripts/need openssl
	$(WITH_SERVER) cargo test --workspace -- $(TESTS)

test-matrix: library ## Test the release library and the program on all six servers [TESTS=name SERVERS='redis-7.4 /path/to/server']
	scripts/test-matrix $(SERVERS)

test-releases: library ## The same on the oldest and the newest release of each line, in about an hour [TESTS=name RELEASES=]
	scripts/test-matrix $(RELEASES)

lint: toolchain ## Check formatting and run clippy
	cargo fmt --all --check
	cargo clippy --workspace --all-targets -- -D warnings
	cargo check

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-16s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

include $(sort $(wildcard mk/*.mk))

# After the includes, which add to CI_CHECKS.
.PHONY: ci
# `test` covers Redis 7.0. With these, the oldest and the newest of each product, a slow machine ends within an hour.
ci: SERVERS := redis-6.2 redis-8.8 valkey-9.1
ci: SERVER := $(or $(SERVER),redis-7.0)
ci: lint test test-matrix $(CI_CHECKS) ## Run every check, as .ci/run does
