PREFIX ?= /usr/local
CI_CHECKS += test-package

.PHONY: install dist test-package

# Under sudo there is often no cargo; then what `make` built is installed.
install: $(if $(shell command -v cargo),build) ## Install the library, the program, example config and monitoring files [PREFIX=/usr/local DESTDIR=]
	@scripts/install '$(PREFIX)' '$(DESTDIR)'

dist: build ## Pack a tarball and its checksum under dist/
	@scripts/dist dist

test-package: build ## Prove that an install, the tarball, the crate and a clone each work [SERVER=]
	@scripts/test-package '$(SERVER)'
