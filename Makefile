# The minor version of Kubernetes that the lab runs.
K8S ?= 1.34
export K8S

TARGET := $(or $(CARGO_TARGET_DIR),target)
LAB := $(TARGET)/debug/lab --decant $(TARGET)/debug/decant

.PHONY: build demo lab test chaos bench lint generate

build:
	cargo build --locked

demo: build
	@$(LAB) demo

lab: build
	@$(LAB) up

# Scenarios spend their time waiting, so more of them run at once than there are cores. ONLY=name runs some.
test:
	cargo test --locked -- --test-threads=8 $(ONLY)

# SEED=n repeats a run's choices.
chaos: build
	@$(LAB) chaos $(if $(SEED),--seed $(SEED))

# ONLY='fleet floor' runs some parts and contenders.
bench: build
	cargo build --locked --release -p kube-decant
	@$(TARGET)/debug/lab --decant $(TARGET)/release/decant bench --chart docs/performance.svg $(ONLY)

lint:
	cargo fmt --all --check
	cargo clippy --locked --all-targets -- -D warnings

generate: build
	for kind in drainpolicies machines nodedrains; do $(TARGET)/debug/decant crds $$kind > crds/$$kind.yaml; done
