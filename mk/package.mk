PREFIX ?= /usr/local
# Debian's systemd unit lets the server load no code from /usr/local.
MODULEDIR ?= $(patsubst /usr/local,/usr,$(PREFIX))/lib/redis/modules
CI_CHECKS += test-package

.PHONY: install dist test-package

# Under sudo there is often no cargo; then what `make` built is installed.
install: $(if $(shell command -v cargo),build) ## Install the library, the program, example config and monitoring files [PREFIX=/usr/local MODULEDIR= DESTDIR=]
	@scripts/install '$(PREFIX)' '$(MODULEDIR)' '$(DESTDIR)'

dist: library ## Pack a tarball and a .deb, with their checksums, under dist/
	@scripts/dist dist

test-package: build ## Prove that an install, the tarball, the .deb, the crates and a clone each work [SERVER=]
	@scripts/test-package '$(SERVER)'
