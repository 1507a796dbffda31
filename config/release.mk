# The steps of a release, which .github/workflows/release.yaml runs for a tag. Each writes into $(DIST).
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml | head -1)
DIST ?= $(TARGET)/dist
# The binary that prints the install.
DECANT ?= $(TARGET)/$(TRIPLE)/release/decant
SHA256 := $(if $(shell command -v sha256sum),sha256sum,shasum -a 256)

.PHONY: dist-check dist-cli dist-archive dist-install dist-chart dist-sbom dist-krew dist-checksums

$(DIST):
	mkdir -p $@

dist-check:
	@test "$(TAG)" = "v$(VERSION)" || { echo "the tag is $(TAG), and Cargo.toml has $(VERSION)" >&2; exit 1; }

# The command line for TRIPLE. Its `decant manifests` names IMAGE.
dist-cli: export DECANT_RELEASE_IMAGE = $(IMAGE)
dist-cli:
	$(if $(findstring linux,$(TRIPLE)),$(STATIC)) cargo build --locked --release --package kube-decant --target $(TRIPLE)
	$(MAKE) dist-archive

dist-archive: | $(DIST)
	tar -czf $(DIST)/decant-$(VERSION)-$(TRIPLE).tar.gz -C $(abspath $(dir $(DECANT))) decant -C $(CURDIR) LICENSE

dist-install: | $(DIST)
	$(DECANT) manifests --image $(IMAGE) > $(DIST)/install.yaml

# Helm packs what the chart's links point to, but cannot set a value, so the image goes into a copy.
dist-chart: | $(DIST)
	copy=$$(mktemp -d) && cp -RL config/chart/. $$copy && \
	sed 's|^image: .*|image: $(IMAGE)|' config/chart/values.yaml > $$copy/values.yaml && \
	helm package $$copy --version $(VERSION) --app-version $(VERSION) --destination $(DIST) && rm -r $$copy

dist-sbom: | $(DIST)
	SYFT_CHECK_FOR_APP_UPDATE=false syft scan file:Cargo.lock --source-name decant --source-version $(VERSION) \
		--output spdx-json=$(DIST)/decant-$(VERSION).spdx.json

# For the archives that are there. HOMEPAGE is the repository's address, and DOWNLOADS that of the release's files.
dist-krew:
	@test -n "$(HOMEPAGE)" -a -n "$(DOWNLOADS)" || { echo "set HOMEPAGE and DOWNLOADS" >&2; exit 1; }
	cd $(DIST) && SHA256="$(SHA256)" $(CURDIR)/config/krew.sh $(VERSION) $(HOMEPAGE) $(DOWNLOADS) > decant.yaml

dist-checksums:
	cd $(DIST) && rm -f SHA256SUMS && sums=$$($(SHA256) *) && echo "$$sums" > SHA256SUMS
