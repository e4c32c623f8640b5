.PHONY: picture

picture: build ## Draw docs/top.svg from a run of `safestream top` on a busy cluster [SERVER=]
	$(WITH_RELEASE) cargo run --quiet --example picture -- docs/top.svg
