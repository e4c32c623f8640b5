CI_CHECKS += test-clients

.PHONY: test-clients

test-clients: toolchain examples/node_modules/.package-lock.json ## Run the redis-py, node-redis and Rust examples in RESP2 and RESP3 [SERVER=]
	cargo build --example client
	$(WITH_SERVER) cargo test --test clients

examples/node_modules/.package-lock.json: examples/package-lock.json
	@scripts/need node:nodejs npm
	cd examples && npm ci --no-audit --no-fund
