CI_CHECKS += lint-scripts test-clients

CLIENTS_PYTHON = $$(scripts/python tests/clients/requirements.txt)

.PHONY: test-clients lint-scripts

test-clients: toolchain examples/node_modules/.package-lock.json tests/clients/node_modules/.package-lock.json ## Run the examples in RESP2 and RESP3, and FastStream, taskiq, redis-py and node-redis workers [SERVER=]
	cargo build --example client
	python=$(CLIENTS_PYTHON) && SAFESTREAM_PYTHON=$$python $(WITH_SERVER) cargo test --test clients

# Without `src`, ruff would take a folder of the module's source for a Python package of that name.
lint-scripts: tests/clients/node_modules/.package-lock.json ## Run ruff, mypy and ESLint
	python=$(CLIENTS_PYTHON) && $$python -m ruff check --no-cache --config 'src = []' examples/worker.py tests/clients && \
		$$python -m mypy --strict --cache-dir /dev/null examples/worker.py
	cd tests/clients && npx --no-install eslint .

%/node_modules/.package-lock.json: %/package-lock.json
	@scripts/need node:nodejs npm
	cd $* && npm ci --no-audit --no-fund
