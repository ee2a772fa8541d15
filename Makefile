# Most tests wait on other processes, so more of them than cores can run at once.
TEST_THREADS ?= 4

.PHONY: demo test lint redis

## Starts a cluster and Redis, shows the promises under faults and checks them.
demo: redis
	cargo run --locked -p rscctl -- demo

## Runs every test.
test: redis
	@tools/setup/need openssl=openssl
	@tools/setup/need ip=iproute2 nft=nftables nsenter=util-linux faketime=faketime
	cargo test --locked --workspace -- --test-threads $(TEST_THREADS)

## Checks formatting and lints.
lint:
	tools/setup/need shellcheck=shellcheck
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	shellcheck .ci/run tools/setup/*

redis:
	@tools/setup/need redis-server=redis-server
