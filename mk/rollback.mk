# Needs the git history, and Redis 7.0 or later. `make test` checks the same stored forms against a recorded copy.

RELEASED ?= 3fbfd8b
RELEASED_DIR = $(dir $(LIBRARY))../released/$(RELEASED)

.PHONY: test-rollback

test-rollback: library ## Upgrade from a released library and roll back, with jobs and policies [RELEASED=3fbfd8b SERVER=]
	mkdir -p '$(RELEASED_DIR)'
	git archive '$(RELEASED)' | tar -x -C '$(RELEASED_DIR)'
	cd '$(RELEASED_DIR)' && cargo build --release --target-dir target
	SAFESTREAM_RELEASED='$(RELEASED_DIR)/target/release/libsafestream.so' $(WITH_RELEASE) \
		cargo test --test server -- --ignored stored::rollback
