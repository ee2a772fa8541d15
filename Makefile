# Most tests wait on other processes, so more of them than cores can run at once.
TEST_THREADS ?= 4

# Debian's packages, as PROGRAM=PACKAGE.
REDIS_NEEDS := redis-server=redis-server redis-cli=redis-tools
NETWORK_NEEDS := ip=iproute2 nft=nftables nsenter=util-linux
TEST_NEEDS := $(NETWORK_NEEDS) openssl=openssl mount=mount faketime=faketime etcd=etcd-server prometheus=prometheus \
	promtool=prometheus tmux=tmux curl=curl script=bsdutils pg_createcluster=postgresql
CONSOLE_NEEDS := chromium-headless-shell=chromium-headless-shell curl=curl
STACK_NEEDS := bwrap=bubblewrap ip=iproute2 nsenter=util-linux openssl=openssl curl=curl prometheus=prometheus \
	promtool=prometheus
JAVA_NEEDS := javac=default-jdk-headless mvn=maven
LINT_NEEDS := shellcheck=shellcheck $(JAVA_NEEDS)

.PHONY: release test-release debug-wheels debug-jars test-java java-suites java-sample java-scenarios format-java
.PHONY: campaign wheels test-python setup fixtures openapi demo test test-api test-compose test-console test-docker test-helm test-servers test-upgrade sim planted lint redis compiler

## Starts a cluster and Redis, shows the promises under faults and checks them.
demo: redis
	cargo run --locked -p rscctl -- demo

## Installs at once what the other targets install when they first need it.
setup:
	@tools/setup/need $(REDIS_NEEDS) $(TEST_NEEDS) $(CONSOLE_NEEDS) $(STACK_NEEDS) $(LINT_NEEDS)
	tools/setup/python && tools/setup/python helm && tools/setup/python wheels
	tools/setup/tofu && tools/setup/javascript && tools/setup/helm && tools/setup/servers && tools/setup/java

## Runs every test.
test: redis
	@tools/setup/need $(TEST_NEEDS)
	cargo test --locked --workspace -- --test-threads $(TEST_THREADS)
	@$(MAKE) --no-print-directory test-console test-python test-java

## Drives the console in Chromium. It builds as `test` does, so that nothing is built twice.
## The tests mostly wait for figures, so two files run at once.
test-console: redis
	@tools/setup/need $(CONSOLE_NEEDS)
	cargo test --locked --workspace --no-run --quiet
	$$(tools/setup/python)/python -B -m pytest -q -p no:cacheprovider --tb=short --numprocesses 2 --dist loadfile \
		coordinator/server/tests/console

## Builds the Python package, and a wheel of the programs, into target/wheels.
wheels: compiler
	tools/wheels/build

## Builds what users download into target/downloads, and checks it. It publishes nothing.
release: compiler
	@tools/setup/need $(JAVA_NEEDS)
	$$(tools/setup/python wheels)/python -B tools/release/build.py
	@$(MAKE) --no-print-directory test-release

## Installs each of those files outside the checkout, and makes it do its main job.
test-release: redis
	@tools/setup/need $(STACK_NEEDS) $(JAVA_NEEDS) pg_createcluster=postgresql
	PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 $$(tools/setup/python helm)/python -B -m $(PYTEST) -rfEs \
		-o pythonpath="$(CURDIR)/tools/compose $(CURDIR)/tools/helm" tools/release

TARGET := $(abspath $(or $(CARGO_TARGET_DIR),target))
PYTHON_DRIVER := python sdk/python/tests/driver.py
JAVA_DRIVER := sdk/java/tests/driver
WITH_WHEELS := PATH="$$(tools/setup/python wheels):$$PATH" PYTHONDONTWRITEBYTECODE=1
PYTEST := pytest -q -p no:cacheprovider --tb=short
# These runs are short, so the optimising compiler would only take time. `--quiet` would hide the warnings that fail a build.
MAVEN := MAVEN_OPTS="-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Dorg.slf4j.simpleLogger.defaultLogLevel=warn $$MAVEN_OPTS" \
	mvn --batch-mode --file sdk/java
DEBUG_MAVEN := RSCCTL=$(TARGET)/debug/rscctl $(MAVEN) -Drsc.library=$(TARGET)/debug/librsc_java.so

# Builds both wheels from what `test` has compiled, and installs them. The same call of cargo builds Java's library.
debug-wheels: redis
	tools/wheels/build --debug
	$(WITH_WHEELS) pip install --quiet --disable-pip-version-check --force-reinstall $(TARGET)/wheels/rsc_*.whl

## Runs the Python package's tests and the shared scenarios. Run `test` first.
test-python: debug-wheels
	$(WITH_WHEELS) $(PYTEST) --numprocesses 3 sdk/python/tests sdk/scenarios \
		--driver='$(PYTHON_DRIVER) blocking' --driver='$(PYTHON_DRIVER) asyncio'

## Installs the jars in Maven's local repository, with an unoptimised library. Then it runs their tests, the sample and the
## shared scenarios side by side, and a short chaos run with clients in every language. Run `test` first.
test-java: debug-jars
	@$(MAKE) --no-print-directory --jobs 3 --output-sync java-suites java-sample java-scenarios
	$(WITH_WHEELS) $(TARGET)/debug/rsc-jepsen run --seed 1 --time 5s --redis sentinel --workloads records,keys \
		--faults kill-consumer,zombie --client rust --client $(JAVA_DRIVER) \
		--client '$(PYTHON_DRIVER) blocking' --client '$(PYTHON_DRIVER) asyncio'

debug-jars: debug-wheels
	@tools/setup/need $(JAVA_NEEDS) pg_createcluster=postgresql
	$(DEBUG_MAVEN) install -DskipITs

java-suites:
	$(DEBUG_MAVEN) failsafe:integration-test failsafe:verify

java-sample:
	RSCCTL=$(TARGET)/debug/rscctl sdk/java/sample/check

java-scenarios:
	$(WITH_WHEELS) $(PYTEST) sdk/scenarios --driver=$(JAVA_DRIVER)

## Formats the Java as `lint` wants it.
format-java:
	$(MAVEN) --activate-profiles lint --non-recursive spotless:apply

# By name: all of rsc-redis's and rsc-shard's tests, and the whole-system tests that depend most on the server.
SHARD_TESTS := appending:: connecting:: failing:: layout:: managed:: notifications:: packed:: reading:: syncing:: takeover:: trimming::
SYSTEM_TESTS := the_documented_acls sentinel_replaces slots_migrate the_replica_is_frozen::standalone \
	redis_is_flushed_in_mid_run::cluster deleted_by_hand::standalone maxmemory_is_reached::standalone \
	wrong_type::standalone another_program_adds_entries::standalone a_sound_deployment \
	structures::standalone::a_ requests::standalone events::standalone full_memory_refuses the_documented_acl_is \
	with_full_memory_only eviction:: standalone::a_load_ standalone::random_operations a_relay_that_missed

## Repeats those on Redis 8 and Valkey. It selects the whole workspace, so that `test` has built all it needs.
test-servers: compiler
	@tools/setup/need openssl=openssl
	@set -e; servers=$$(tools/setup/servers); IFS=$$(printf '\n\t'); for server in $$servers; do \
		"$$server" --version; \
		RSC_REDIS_SERVER="$$server" cargo test --locked --workspace --tests --quiet -- \
			--test-threads $(TEST_THREADS) $(SHARD_TESTS) $(SYSTEM_TESTS); \
	done

## Holds a live cluster to its OpenAPI description. Run `test` first. SEED, EXAMPLES and PHASES go to Schemathesis.
test-api: redis
	$$(tools/setup/python)/python -B -m pytest -q -p no:cacheprovider -o pythonpath=$(CURDIR)/coordinator/server/tests/console \
		coordinator/server/tests/api

## Writes docs/openapi.json again, after a route or its types have changed.
openapi: redis
	RSC_WRITE_OPENAPI=1 cargo test --locked --workspace --test server openapi::

SEEDS ?= 10000

## Runs the simulator, optimised, on every core.
sim: compiler
	cargo run --locked --profile sim -p rsc-sim -- --seeds $(SEEDS)

TOTAL ?= 2h

## Runs the chaos harness, optimised, for TOTAL under faults, with every server and language. It needs root.
## Each run's settings are drawn from its seed. OPTIONS go to `rsc-jepsen campaign`.
campaign: redis wheels
	@tools/setup/need $(NETWORK_NEEDS) faketime=faketime $(JAVA_NEEDS)
	$(WITH_WHEELS) pip install --quiet --disable-pip-version-check --force-reinstall $(TARGET)/wheels/rsc_sdk-*.whl
	$(MAVEN) package -DskipTests -Drsc.library=$(TARGET)/dist/librsc_java.so
	cargo build --locked --release --workspace --bin rsc-jepsen
	set -e; servers=$$(tools/setup/servers); set --; IFS=$$(printf '\n\t'); \
	for server in $$servers; do set -- "$$@" --other-server "$$server"; done; \
	$(WITH_WHEELS) $(TARGET)/release/rsc-jepsen campaign --mix --total $(TOTAL) --time 3m "$$@" $(OPTIONS) \
		--client rust --client $(JAVA_DRIVER) --client '$(PYTHON_DRIVER) blocking' --client '$(PYTHON_DRIVER) asyncio'

## Removes each safety rule in turn from a copy of the tree, and requires that a check notices. Run `test` first.
## ONLY=simulated or ONLY=real runs just the checks without or with real processes.
planted: redis
	@tools/setup/need $(NETWORK_NEEDS) python3=python3
	tools/plant/run $(if $(ONLY),--only $(ONLY))

## Checks the Compose files, and runs their services as processes. It needs no Docker engine. Run `test` first.
test-compose: redis
	@tools/setup/need $(STACK_NEEDS)
	$$(tools/setup/python)/python -B -m pytest -q -rs -p no:cacheprovider --tb=short tools/compose

## Lints and validates the Helm chart and the KEDA example, and runs the chart's pods as processes. Run `test` first.
test-helm: redis
	@tools/setup/need $(STACK_NEEDS)
	PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 $$(tools/setup/python helm)/python -B -m pytest -q -rs -p no:cacheprovider --tb=short \
		-o pythonpath=$(CURDIR)/tools/compose tools/helm

## Builds the last release from git's history, once, and upgrades a cluster of it under load. ONLY picks tests by name.
test-upgrade: redis
	@tools/setup/need openssl=openssl git=git setpriv=util-linux
	PYTHONPATH=tools/compose $$(tools/setup/python)/python -B tools/upgrade/releases.py
	$$(tools/setup/python)/python -B -m pytest -q -rP -p no:cacheprovider --tb=short \
		-o pythonpath=$(CURDIR)/tools/compose -k '$(ONLY)' tools/upgrade

## Builds the images from the programs that `test` has built, and runs and breaks the Compose stack.
## Without a Docker engine it says that it skipped.
test-docker:
	docker/test

## Writes the schema of the Raft format, the stored data directory and the backup again. Only for a format that was never released.
fixtures: redis
	RSC_WRITE_FIXTURE=1 cargo test --locked --workspace --test core schema
	RSC_WRITE_FIXTURE=1 cargo test --locked --workspace --test server stored::

## Checks formatting and lints.
lint: compiler
	tools/setup/need $(LINT_NEEDS)
	@{ cargo fmt --version && cargo clippy --version; } >/dev/null 2>&1 || rustup component add rustfmt clippy
	cargo fmt --all --check
	rustfmt --edition 2024 --check tools/upgrade/client.rs
	cargo clippy --locked --workspace --all-targets --features rsc-python/extension,rsc-java/jni -- -D warnings
	$$(tools/setup/python)/python -B tools/layers
	@set -e; tofu=$$(tools/setup/tofu); [ -z "$$tofu" ] || \
		{ "$$tofu" -chdir=tools/terraform fmt -check -diff && "$$tofu" -chdir=tools/terraform validate; }
	ruff=$$(tools/setup/python)/ruff && "$$ruff" check && "$$ruff" format --check
	mypy=$$(tools/setup/python wheels)/mypy && cd sdk/python && "$$mypy" rsc tests examples
	prefix=$$(tools/setup/javascript) && cd coordinator/server/console && \
		micromamba run --prefix "$$prefix" sh -c 'biome ci --error-on-warnings && tsc --project jsconfig.json'
	rm -rf sdk/java/*/target/lint && $(MAVEN) --activate-profiles lint test-compile
	shellcheck sdk/java/native/install sdk/java/sample/check $(JAVA_DRIVER)
	shellcheck tools/release/compile tools/wheels/build tools/wheels/cargo .ci/run tools/setup/* docker/stand-ins docker/test docker/compose/*

redis: compiler
	@tools/setup/need $(REDIS_NEEDS)

compiler:
	@tools/setup/need cc=build-essential
