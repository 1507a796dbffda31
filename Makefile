# The minor version of Kubernetes that the lab runs.
K8S ?= 1.34
export K8S

TARGET := $(or $(CARGO_TARGET_DIR),target)
XTASK := $(TARGET)/debug/xtask --decant $(TARGET)/debug/decant

.PHONY: build demo lab test test-rules chaos soak fit survival bench lint generate picture record

build:
	cargo build --locked

demo: build
	@$(XTASK) demo

lab: build
	@$(XTASK) up

# Scenarios spend much of their time waiting, so more of them run at once than there are cores. On two cores, more than
# eight would starve the control planes. ONLY=name runs some.
# The unit tests run beside the scenarios, since some of those wait too.
test:
	cargo test --locked --no-run
	cargo test --locked --lib --no-fail-fast -- $(ONLY) > $(TARGET)/unit-tests.log 2>&1 & unit=$$!; \
	cargo test --locked --test scenarios -- --test-threads=8 $(ONLY); scenarios=$$?; \
	if wait $$unit; then grep '^test result' $(TARGET)/unit-tests.log; else cat $(TARGET)/unit-tests.log; exit 1; fi; \
	exit $$scenarios

# The tests of the rules need no client and no control plane.
test-rules:
	cargo test --locked --package decant-rules -- $(ONLY)

# SEED=n starts with the round that has this seed.
chaos: build
	@$(XTASK) chaos $(if $(SEED),--seed $(SEED))

soak: build
	cargo build --locked --release -p kube-decant
	@$(TARGET)/debug/xtask --decant $(TARGET)/release/decant soak $(if $(SEED),--seed $(SEED))

# SEED=n starts from another cluster.
fit: build
	@$(XTASK) fit $(if $(SEED),--seed $(SEED))

survival: build
	@$(XTASK) survival $(if $(SEED),--seed $(SEED)) $(if $(CLUSTERS),--clusters $(CLUSTERS))

# ONLY='fleet floor' runs some parts and contenders.
bench: build
	cargo build --locked --release -p kube-decant
	@$(TARGET)/debug/xtask --decant $(TARGET)/release/decant bench --chart docs/reference/performance.svg $(ONLY)

lint:
	cargo fmt --all --check
	cargo clippy --locked --all-targets -- -D warnings

generate: build
	for kind in assisteddrains drainpolicies drainrecords machines nodedrains noderollouts repairpolicies; do $(TARGET)/debug/decant crds $$kind > crds/$$kind.yaml; done
	$(XTASK) reference

picture: build
	@$(XTASK) picture

# For a release: what it stores and the names that it has, which every later build is tested against.
record: build
	$(XTASK) record $(shell git rev-parse --short HEAD)

IMAGE ?= localhost/decant:dev
TRIPLE ?= $(shell uname -m)-unknown-linux-gnu
# Being installed is not enough: a docker client may have no engine behind it.
BUILDER ?= $(or $(shell for tool in podman buildah docker; do $$tool info >/dev/null 2>&1 && echo $$tool && break; done), \
	$(error none of podman, buildah and docker works here; install one, or start its engine))
# The root certificates that the image trusts.
CA_BUNDLE ?= $(or $(firstword $(wildcard /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt /etc/ssl/cert.pem)), \
	$(error this system has no bundle of root certificates; name one with CA_BUNDLE=FILE))
ARCHIVE := $(TARGET)/image.tar

.PHONY: image push deploy e2e

# Naming the target keeps this away from procedural macros, which cannot be static.
STATIC := RUSTFLAGS='-C target-feature=+crt-static'

image:
	$(STATIC) cargo build --locked --release --package kube-decant --target $(TRIPLE)
	mkdir -p $(TARGET)/image
	install -m 755 $(TARGET)/$(TRIPLE)/release/decant $(TARGET)/image/
	install -m 644 LICENSE $(TARGET)/image/
	install -m 644 $(CA_BUNDLE) $(TARGET)/image/ca-certificates.crt
	$(BUILDER) build -f config/image/Dockerfile -t $(IMAGE) $(TARGET)/image

push: image
	$(BUILDER) push $(IMAGE)

# Installs or upgrades decant in kubectl's current context.
deploy:
	kubectl kustomize config/$(OVERLAY) | sed 's|image: localhost/decant:dev$$|image: $(IMAGE)|' | kubectl apply -f -

# The check comes first, so that a missing program does not cost a release build.
e2e: build
	@$(XTASK) e2e --check
	$(MAKE) image
	rm -f $(ARCHIVE)
	$(BUILDER) $(if $(filter %buildah,$(BUILDER)),push $(IMAGE) docker-archive:$(ARCHIVE):$(IMAGE),save -o $(ARCHIVE) $(IMAGE))
	@$(XTASK) e2e --archive $(ARCHIVE) $(ONLY)

include config/release.mk
