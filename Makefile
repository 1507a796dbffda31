# The minor version of Kubernetes that the lab runs.
K8S ?= 1.34
export K8S

TARGET := $(or $(CARGO_TARGET_DIR),target)
LAB := $(TARGET)/debug/lab --decant $(TARGET)/debug/decant

.PHONY: build demo lab test lint generate

build:
	cargo build --locked

demo: build
	@$(LAB) demo

lab: build
	@$(LAB) up

# Scenarios spend their time waiting, so more of them run at once than there are cores. ONLY=name runs some.
test:
	cargo test --locked -- --test-threads=8 $(ONLY)

lint:
	cargo fmt --all --check
	cargo clippy --locked --all-targets -- -D warnings

generate: build
	for kind in drainpolicies machines nodedrains; do $(TARGET)/debug/decant crds $$kind > crds/$$kind.yaml; done
