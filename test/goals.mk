# Goals for developers.  Each installs the packages that it lacks; docs/testing.md has the details.
# Variables such as PG, BENCH and FAULTS reach the programs through the environment.

DEVELOPER_GOALS = demo demo-kafka demo-console test test-all test-asan test-cassert interop chaos bench lint dist deb
.PHONY: $(DEVELOPER_GOALS)

demo:
	@test/with-tools python test/demo.py

demo-kafka:
	@test/with-tools --java python test/demo.py --kafka

demo-console:
	@test/with-tools python test/demo.py --console

# Tests mostly wait for their servers, so more run side by side than there are cores.
JOBS ?= $(shell echo $$(($$(nproc) < 4 ? 2 * $$(nproc) : 8)))
TESTS ?= test --ignore=test/interop
SUITE = test/run -q -n $(JOBS) --dist=worksteal $(TESTS)

test:
	$(SUITE) -m 'not slow'

test-all:
	$(SUITE)

test-asan:
	SANITIZE=1 $(SUITE)

test-cassert:
	CASSERT=1 $(SUITE) -m 'not slow'

interop:
	test/run -q -n 2 --dist=loadfile test/interop

chaos:
	@test/with-tools --java python -m chaos

bench:
	@test/with-tools --java python -m bench

lint:
	@test/with-tools --lint python test/lint.py $(CHECK)

dist:
	@test/package/dist

deb:
	@test/with-tools --deb test/package/deb
